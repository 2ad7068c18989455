"""Ids that a program makes anew in each run.

A tool makes a cart's id, and the model quotes it in its next call. On replay the tool makes another
id, and the recorded answer names a cart that does not exist. So where a request has a new id in the
place of a recorded one, the two are paired. From then on, answers get the new id. Requests and
output get the recorded one, so all that is compared or stored reads as the recording does.

Both values of a pair must be the program's own making. One that a server gave out, or that stands
in the case's files or input, is data: a refund of another order is another request.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import accumulate

import attrs

from failarium._model.calls import Difference, Traffic
from failarium._model.case import Case
from failarium._model.outcome import STREAMS, Outcome
from failarium._model.signature import TEMP
from failarium._model.tape import Exchange, Request, Response, Tape
from failarium._redact.messages import is_text, rewrite
from failarium._redact.secrets import PREFIX, ByteEdit, Finder
from failarium._traffic import id_shapes
from failarium._traffic.interpret import Interpreter
from failarium._util import limits
from failarium._util.blob import Blob
from failarium.sdk._frames import dump_json, unframed

IdPairs = Mapping[str, str]
"""For each recorded id, the one that this run made."""

_PATH = "a fresh id"
_ESCAPE = r"\\+(?:u[0-9a-fA-F]{4}|[nrt])|%[0-9A-Fa-f]{2}"
_TEMPORARY = re.compile(rf"(?:{TEMP}|/tmp|/var/folders/[\w+-]+/[\w+-]+/T)/[\w.-]+")
_TOKEN = re.compile(rf"""{_ESCAPE}|({_TEMPORARY.pattern}|[^\s"'`\\%,;:?&()\[\]{{}}<>]+)""")
_BETWEEN_WORDS = re.compile(r"([^\w-]+)")
_CONTEXTS = (6, 1)
"""How many tokens before two values must agree. The first reaches back to a tool call's id."""
_MOST_NEW_TOKENS = 1000
"""Requests that differ in more than this are about different things."""
_INPUT_BYTES = 64 * limits.MIB


class FreshIds:
    """The pairs of one run."""

    def __init__(self, tape: Tape, interpreter: Interpreter, case: Case | None) -> None:
        self._tape, self._interpreter, self._case = tape, interpreter, case
        self._made: dict[str, str] = {}
        self._recorded: dict[str, str] = {}

    def pairs(self, position: int, sent: Request, *, quoted_only: bool) -> IdPairs:
        """The ids that `sent` has in the place of those of a recorded request.

        Only a model may be sent an id that no answer ever quotes. To a tool, that is as likely to
        be another question.
        """
        recorded = self._tape[position].request
        if (recorded.url, recorded._body) == (sent.url, sent._body):
            return {}
        to_model = self._interpreter.key(recorded).kind == "model"
        found: dict[str, str] = {}
        for was, now, label in _replaced_words(recorded, sent):
            cores = id_shapes.core(was, now)
            if _TEMPORARY.fullmatch(was) and _TEMPORARY.fullmatch(now):
                is_id = self._first_answer(was) is not None
            elif id_shapes.look_random(*cores):
                was, now = cores
                is_id = (to_model and not quoted_only) or self._first_answer(was) is not None
            else:
                uses = to_model and self._names_in_calls(was)
                is_id = bool(uses and id_shapes.look_like_codes(was, now, [label, *uses]))
                # A database stores a number in a form in which no search would find it.
                is_id = is_id and not (was.isdigit() and b"\0" in self._inputs)
            is_free = was not in found and now not in found.values()
            if is_id and is_free and self._is_unbound(was, now) and self.is_own(was, now, position):
                found[was] = now
        return found

    def is_own(self, was: str, now: str, position: int) -> bool:
        """Whether the program made both values: `was` for the request at `position`."""
        first = self._first_answer(was)
        if first is not None and first < position:
            return False
        if now != was and self._first_answer(now) is not None:
            return False
        return not any(_place(value, self._inputs) is not None for value in (was, now))

    def bind(self, pairs: IdPairs) -> None:
        # Copied, since a transport's thread may be reading the old ones.
        self._made = {**self._made, **pairs}
        self._recorded = {now: was for was, now in self._made.items()}

    def as_recorded(self, request: Request, pairs: IdPairs | None = None) -> Request:
        """`request` with the recorded ids: of the bound pairs, or of those that are given."""
        ids = self._recorded if pairs is None else {now: was for was, now in pairs.items()}
        if not ids:
            return request
        body = request.body
        return Request(
            method=request.method,
            url=_replace_in_text(request.url, ids),
            headers=[(name, _replace_in_text(value, ids)) for name, value in request.headers],
            body=_replace(body, ids) if is_text(body) else request._body,
        )

    def for_this_run(self, response: Response) -> Response:
        return _in_response(response, self._made)

    def for_the_tape(self, exchange: Exchange) -> Exchange:
        """An exchange with a live server, which has heard only this run's ids."""
        return attrs.evolve(exchange, response=_in_response(exchange.response, self._recorded))

    def differences(self) -> list[Difference]:
        return [Difference(path=_PATH, recorded=was, sent=now) for was, now in self._made.items()]

    def _is_unbound(self, was: str, now: str) -> bool:
        return all(v not in self._made and v not in self._recorded for v in (was, now))

    def _first_answer(self, value: str) -> int | None:
        """The position of the first recorded answer that has `value`."""
        text, ends = self._answers
        place = _place(value, text)
        return None if place is None else bisect_right(ends, place)

    def _names_in_calls(self, value: str) -> list[str]:
        """The names of the arguments in which the model passes `value` on."""
        argument = rf'"([^"]*)":\s*\[?(?:"[^"]*?)?(?<![\w.]){re.escape(value)}(?!\w|\.\d)'
        return re.findall(argument, self._arguments) if value in self._arguments else []

    @cached_property
    def _answers(self) -> tuple[bytes, list[int]]:
        """All recorded answers as one text, and where each ends."""
        texts = []
        for exchange in self._tape:
            response, meaning = exchange.response, self._interpreter.meaning(exchange)
            said: list[object] = [response.headers]
            if meaning and meaning.kind == "model":  # A stream spells an id out in pieces.
                said += [meaning.text, *(call.arguments for call in meaning.calls)]
            texts.append(b"\n".join([response.body, dump_json(said), b""]))
        return b"".join(texts), list(accumulate(map(len, texts)))

    @cached_property
    def _arguments(self) -> str:
        meanings = filter(None, map(self._interpreter.meaning, self._tape))
        calls = (call for meaning in meanings if meaning.kind == "model" for call in meaning.calls)
        return dump_json([call.arguments for call in calls]).decode()

    @cached_property
    def _inputs(self) -> bytes:
        """What the run starts from, smallest file first, as far as is quick to read."""
        if (case := self._case) is None:
            return b""
        texts, left = [dump_json([case.command, list(case.env.values())])], _INPUT_BYTES
        for blob in sorted(filter(None, [case.stdin, *case.files.blobs.values()]), key=_size):
            texts.append(blob.read(0, left))
            left -= len(texts[-1])
        return b"\n".join(texts)


def with_recorded_ids(outcome: Outcome) -> Outcome:
    """`outcome` with the recorded ids in its output, so that an error which quotes one is equal."""
    if not (ids := _rebound(outcome.traffic)):
        return outcome
    stdout, stderr = (
        Blob.of(_replace(blob.read(), ids)) if blob.size <= limits.REGEX_BYTES else blob
        for blob in map(outcome.stream, STREAMS)
    )
    return attrs.evolve(outcome, stdout=stdout, stderr=stderr)


def _rebound(traffic: Traffic) -> dict[str, str]:
    found = (each for each in traffic.tolerated if each.path == _PATH)
    return {str(each.sent): str(each.recorded) for each in found}


def _size(blob: Blob) -> int:
    return blob.size


def _replaced_words(recorded: Request, sent: Request) -> Iterator[tuple[str, str, str]]:
    """Each word that only `recorded` has, the one in its place in `sent`, and the word before.

    The requests may differ in much else, so a place is known by the tokens that come before it.
    Among equal places the last are paired first, since earlier turns are what a history loses.
    """
    old, new = _tokens(recorded), _tokens(sent)
    gone, come = _firsts(old, set(new)), _firsts(new, set(old))
    if max(len(gone), len(come)) > _MOST_NEW_TOKENS:
        return
    changed = gone.keys() | come.keys()

    def context(tokens: list[str], at: int, width: int) -> tuple[str, ...]:
        return tuple("" if token in changed else token for token in tokens[max(at - width, 0) : at])

    for width in _CONTEXTS:
        places = defaultdict(list)
        for token, at in gone.items():
            places[context(old, at, width)].append(token)
        for token, at in reversed(list(come.items())):
            if rivals := places[before := context(new, at, width)]:
                was = rivals.pop()
                del gone[was], come[token]
                yield from _words(was, token, before[-1] if before else "")


def _tokens(request: Request) -> list[str]:
    body = request.body
    text = f"{request.url} {body.decode(errors='replace') if is_text(body) else ''}"
    return [token for token in _TOKEN.findall(text) if token and PREFIX not in token]


def _firsts(tokens: list[str], known: set[str]) -> dict[str, int]:
    """The tokens that are not `known`, each with the place where it first stands."""
    found: dict[str, int] = {}
    for at, token in enumerate(tokens):
        if token not in known:
            found.setdefault(token, at)
    return found


def _words(was: str, now: str, label: str) -> Iterator[tuple[str, str, str]]:
    """The words in which two tokens differ. A path may hold several ids, and base64 is one."""
    old, new = _BETWEEN_WORDS.split(was), _BETWEEN_WORDS.split(now)
    is_whole = re.fullmatch(r"[\d.]*\d", was) or _TEMPORARY.fullmatch(was)
    if is_whole or old[1::2] != new[1::2]:
        yield was, now, label
        return
    for before, after in zip(old[::2], new[::2], strict=True):
        if before == after:
            label = before
        else:
            yield before, after, "id" if f"#{before}" in was else label


def _whole(ids: list[bytes]) -> re.Pattern[bytes]:
    """Finds any of `ids`, but not as part of a longer word or number."""
    start = rb"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-Fa-f]{2}))"
    longest_first = sorted(ids, key=len, reverse=True)
    return re.compile(start + b"(?:%s)(?![A-Za-z0-9])" % b"|".join(map(re.escape, longest_first)))


def _place(value: str, data: bytes) -> int | None:
    raw = value.encode(errors="replace")
    start = data.find(raw)
    found = _whole([raw]).search(data, start) if start >= 0 else None
    return found.start() if found else None


def _finder(ids: Mapping[str, str]) -> Finder:
    spelled = {old.encode(): new.encode() for old, new in ids.items()}

    def find(data: bytes, start: int = 0, /) -> Iterator[ByteEdit]:
        if present := [old for old in spelled if old in data]:
            for found in _whole(present).finditer(data, start):
                yield found.start(), found.end(), spelled[found[0]]

    return find


def _replace(data: bytes, ids: Mapping[str, str]) -> bytes:
    pieces, at = [], 0
    for start, end, replacement in _finder(ids)(data):
        pieces += [data[at:start], replacement]
        at = end
    return b"".join([*pieces, data[at:]])


def _replace_in_text(text: str, ids: Mapping[str, str]) -> str:
    return _replace(text.encode(errors="surrogatepass"), ids).decode(errors="surrogatepass")


def _in_response(response: Response, ids: Mapping[str, str]) -> Response:
    if not ids:
        return response
    headers = [(name, _replace_in_text(value, ids)) for name, value in response.headers]
    is_readable = is_text(unframed(response).body)
    frames = rewrite(response.frames, _finder(ids)) if is_readable else response.frames
    return attrs.evolve(response, headers=headers, frames=frames)
