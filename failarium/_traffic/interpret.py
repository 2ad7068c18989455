"""What requests and exchanges mean, worked out once and remembered for as long as they exist."""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit
from weakref import WeakKeyDictionary, WeakValueDictionary

import attrs

from failarium._model.rules import Ignoring
from failarium._model.tape import AdapterSetting, Exchange, Request, Response, Tape
from failarium._redact.secrets import PREFIX
from failarium._traffic import run_marks
from failarium._traffic.adapters import configured
from failarium._traffic.ignore import Ignored
from failarium._traffic.part_digests import PLACEHOLDER, PartDigests
from failarium._util.errors import FailariumError
from failarium._util.plugins import ADAPTERS, is_first_party
from failarium._util.rope import Rope
from failarium.sdk._adapter import Adapter, Meaning, ToolResult
from failarium.sdk._frames import load_json
from failarium.sdk._model_adapter import ModelAdapter

_BOUNDARY = re.compile(r'boundary="?([^";]+)')
_USUAL_PORTS = {"http": ":80", "https": ":443"}
_NOT_JSON = object()

_Described = tuple[Adapter, Meaning] | tuple[None, None]


@attrs.frozen(kw_only=True)
class RequestKey:
    """What matching needs of a request, in far less memory than its parsed body."""

    adapter: Adapter | None
    kind: str
    route: str
    origin: str
    endpoint: tuple[str, str, bool]
    """Method, path and whether a stream is wanted. No answer fits a request that differs here."""
    fingerprint: bytes
    """Equal for requests that ask the same of their origins."""
    literal: bytes | None = None
    """The fingerprint with what a plan ignores left in, if the request has any of that."""
    has_results: bool
    """Whether it gives a model the results of calls."""
    prompt: int | None
    """A hash of what the user says anew, in a request that has no results."""
    _outline: Rope
    _quoted: Rope

    @property
    def identity(self) -> tuple[str, bytes]:
        """Equal for requests that ask the same of the same server."""
        return self.origin, self.fingerprint

    @property
    def outline(self) -> frozenset[int]:
        """A hash for each field and each message, to tell how far apart two requests are."""
        return frozenset(memoryview(self._outline.read()).cast("Q"))

    @property
    def parts(self) -> int:
        return self._outline.size // 8

    @property
    def quoted(self) -> list[str]:
        ids: list[str] = json.loads(self._quoted.read())
        return ids


class Interpreter:
    """Reads traffic through adapters: configured ones first, then others', then our own."""

    def __init__(self, adapters: Sequence[Adapter], ignored: Ignored) -> None:
        installed = sorted(ADAPTERS.working().values(), key=is_first_party)
        self._adapters = [*adapters, *installed]
        self.ignored = ignored
        self._digests = PartDigests()
        self._keys: WeakKeyDictionary[Request, RequestKey] = WeakKeyDictionary()
        self._meanings: WeakKeyDictionary[Exchange, Meaning | None] = WeakKeyDictionary()
        self._results: WeakValueDictionary[str | None, ToolResult] = WeakValueDictionary()

    def adapter(self, request: Request) -> Adapter | None:
        return self.key(request).adapter

    def key(self, request: Request) -> RequestKey:
        return self._keys.get(request) or self._learn_key(request)

    def meaning(self, exchange: Exchange) -> Meaning | None:
        """What an exchange means, less `key` and `quoted`, which grow with the history."""
        try:
            return self._meanings[exchange]
        except KeyError:
            return self._learn_meaning(exchange, self.meaning_once(exchange))

    def read_ahead(self, exchange: Exchange) -> None:
        """Work out a key and a meaning that will both be wanted, with one parse of the history."""
        if exchange.request in self._keys or exchange in self._meanings:
            return
        with suppress(FailariumError):  # An adapter's fault is reported when the meaning is wanted.
            described = adapter, meaning = self._describe(exchange.request, exchange.response)
            self._learn_meaning(exchange, meaning)
            # Only these are known to say the same of a request with its response as without.
            if isinstance(adapter, ModelAdapter) and is_first_party(adapter):
                self._learn_key(exchange.request, described)

    def _learn_key(self, request: Request, described: _Described | None = None) -> RequestKey:
        key = self._key(request, described)
        if (counted := self.ignored.request(request)) is not request:
            key = attrs.evolve(self._key(counted), literal=key.fingerprint)
        if not run_marks.is_recorded(request):  # No request matches it, or goes on from it.
            key = attrs.evolve(key, kind="other", endpoint=("", "", False), fingerprint=b"")
        self._keys[request] = key
        return key

    def _learn_meaning(self, exchange: Exchange, meaning: Meaning | None) -> Meaning | None:
        meaning = meaning and attrs.evolve(
            meaning,
            key=None,
            quoted=(),
            results=tuple(map(self._shared, meaning.results)),
            earlier_results=tuple(map(self._shared, meaning.earlier_results)),
        )
        self._meanings[exchange] = meaning
        return meaning

    def _shared(self, result: ToolResult) -> ToolResult:
        """Several requests in a row repeat a result, and one copy of it is enough to remember."""
        known = self._results.setdefault(result.id, result) if result.id else result
        return known if repr(known) == repr(result) else result  # To `==`, 1 is the same as true.

    def meaning_once(self, exchange: Exchange) -> Meaning | None:
        """What an exchange means, which is not remembered. A tape's texts can fill the memory."""
        return self._describe(exchange.request, exchange.response)[1]

    def content(self, request: Request) -> dict[str, Any]:
        """All that matching compares of a request, apart from where it goes."""
        request = self.ignored.request(request)
        return self._content(request, self._describe(request, None)[1])

    def summary(self, request: Request) -> dict[str, Any]:
        """`content`, and where the request goes: what a person compares of two requests."""
        url = self.ignored.strip(request.url.partition("?")[0])
        return {"method": request.method, "url": url, **self.content(request)}

    def _describe(self, request: Request, response: Response | None) -> _Described:
        for adapter in self._adapters:
            try:
                meaning = adapter.describe(request, response)
            except Exception as error:
                raise FailariumError(
                    f"the adapter {type(adapter).__name__} failed on {request.method} "
                    f"{request.url}: {error!r}",
                    code="plugin_error",
                ) from error
            if meaning is not None:
                return adapter, meaning
        return None, None

    def _content(self, request: Request, meaning: Meaning | None) -> dict[str, Any]:
        content = {
            "query": _form(urlsplit(request.url).query),
            "range": request.header("range"),
            "route": meaning and meaning.route,
            "body": _plain_body(request) if meaning is None else meaning.key,
        }
        return {name: self.ignored.strip(value) for name, value in content.items()}

    def _key(self, request: Request, described: _Described | None = None) -> RequestKey:
        adapter, meaning = described or self._describe(request, None)
        content, url = self._content(request, meaning), urlsplit(request.url)
        streams = isinstance(content["body"], dict) and content["body"].get("stream") is True
        path = self.ignored.strip(unquote(url.path))
        endpoint = request.method, PLACEHOLDER.sub(PREFIX, path) or "/", streams
        digests = self._digests.of(content)
        host = url.netloc.rpartition("@")[2].lower().removesuffix(_USUAL_PORTS.get(url.scheme, ""))
        return RequestKey(
            adapter=adapter,
            kind=meaning.kind if meaning else "other",
            route=meaning.route if meaning else "",
            origin=f"{url.scheme}://{host}",
            endpoint=endpoint,
            fingerprint=hashlib.sha256(b"".join([ascii(endpoint).encode(), *digests])).digest(),
            has_results=bool(meaning and meaning.results),
            prompt=hash(meaning.prompt)
            if meaning and meaning.prompt and not meaning.results
            else None,
            outline=Rope.of(b"".join([digest[:8] for digest in digests])),
            quoted=Rope.of(json.dumps(meaning.quoted if meaning else ()).encode()),
        )


def interpreter(
    tape: Tape, adapters: Sequence[Adapter] = (), plan: Ignoring | None = None
) -> Interpreter:
    """The interpreter for a tape's settings. Runs that agree in them share what it remembers."""
    return _shared(tuple(map(_ByIdentity, adapters)), tape.adapters, tape.ignore, plan)


@attrs.frozen
class _ByIdentity:
    """A user's adapter need not be hashable, and two that are equal need not act alike."""

    adapter: Adapter = attrs.field(eq=id)


@lru_cache(maxsize=16)
def _shared(
    given: tuple[_ByIdentity, ...],
    settings: tuple[AdapterSetting, ...],
    ignore: tuple[str, ...],
    plan: Ignoring | None,
) -> Interpreter:
    adapters = [*(ADAPTERS.get(each.adapter) for each in given), *map(configured, settings)]
    return Interpreter(adapters, Ignored(ignore, plan) if plan else Ignored(ignore))


def _plain_body(request: Request) -> Any:
    body, media = request.body, request.header("content-type") or ""
    if (parsed := load_json(body, _NOT_JSON)) is not _NOT_JSON:
        return parsed
    if "multipart/" in media and (boundary := _BOUNDARY.search(media)):
        body = body.replace(boundary[1].encode(), b"boundary")
    try:
        text = body.decode()
    except UnicodeDecodeError:
        return f"{len(body):,} bytes with SHA-256 {hashlib.sha256(body).hexdigest()}"
    return _form(text) if "urlencoded" in media and "=" in text else text


def _form(text: str) -> dict[str, list[str]]:
    fields: dict[str, list[str]] = {}
    for name, value in parse_qsl(text, keep_blank_values=True, errors="backslashreplace"):
        fields.setdefault(name, []).append(value)
    return fields
