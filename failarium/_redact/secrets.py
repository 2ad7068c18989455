"""Finding secrets in bytes and putting placeholders in their stead.

A placeholder is also the value that a replay gets for the secret. So whatever the real run did
with the real value, the replay does with the placeholder, and the two read the same.
"""

import base64
import json
import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from itertools import product
from typing import Any
from urllib.parse import quote, quote_plus

SHORTEST = 4
"""A shorter value occurs in ordinary text by chance, so it cannot be told from its surroundings."""
SHORTEST_LEARNED = 12
"""For a value that nobody named: people fill credential headers with words such as "ollama"."""
_SHORTEST_IN_BASE64 = 8
_MOST_KNOWN = 4000
PREFIX = "failarium-secret-"

PROVIDER_KEYS = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "AZURE_OPENAI_API_KEY",
    "CO_API_KEY",
    "DEEPSEEK_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
    "GROQ_API_KEY",
    "MISTRAL_API_KEY",
    "OLLAMA_API_KEY",
    "OPENAI_API_KEY",
    "OPENROUTER_API_KEY",
    "TOGETHER_API_KEY",
    "XAI_API_KEY",
)

KEY_SHAPES = {
    "anthropic-key": r"\bsk-ant-[A-Za-z0-9_-]{20,}",
    "openai-key": r"\bsk-(?:(?:proj|svcacct|admin|or)-[A-Za-z0-9_-]{20,}|[A-Za-z0-9]{32,})",
    "aws-key": r"\b(?:AKIA|ASIA)[0-9A-Z]{16}\b",
    "github-token": r"\b(?:gh[pousr]_[A-Za-z0-9]{36,}|github_pat_[A-Za-z0-9_]{22,})",
    "gitlab-token": r"\bglpat-[A-Za-z0-9_-]{20,}",
    "google-key": r"\bAIza[0-9A-Za-z_-]{35}",
    "groq-key": r"\bgsk_[A-Za-z0-9]{40,}",
    "huggingface-token": r"\bhf_[A-Za-z0-9]{34,}",
    "slack-token": r"\bxox[abeprs]-[A-Za-z0-9-]{20,}",
    "stripe-key": r"\b[rs]k_(?:live|test)_[A-Za-z0-9]{20,}",
    "jwt": r"\beyJ[A-Za-z0-9_-]{10,}\.eyJ[A-Za-z0-9_-]{10,}\.[A-Za-z0-9_-]{10,}",
    "private-key": r"-----BEGIN [A-Z ]*PRIVATE KEY-----[A-Za-z0-9+/=\s\\]{40,}"
    r"-----END [A-Z ]*PRIVATE KEY-----",
}
_LONGEST_SHAPE = 8192
# In a JSON string, a key at the start of a line follows the "n" of an escape, not a word boundary.
_SHAPES = [re.sub(r"^\\b", r"(?:\\b|\\\\[nrt])", shape).encode() for shape in KEY_SHAPES.values()]

_SECRET_NAME = re.compile(
    r"(?:^|_)(?:API_?KEY|(?:ACCESS|PRIVATE|SECRET|SIGNING|ENCRYPTION)_KEY|TOKEN|SECRET"
    r"|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?)$",
    re.IGNORECASE,
)


def placeholder(name: str) -> str:
    """What stands for a secret. It needs no quoting in a URL, header, cookie, JSON or a shell."""
    return PREFIX + name


def looks_secret(name: str) -> bool:
    """Whether a variable's name says that it holds a credential."""
    return name in PROVIDER_KEYS or _SECRET_NAME.search(name) is not None


def findable(name: str, value: str) -> bool:
    """Whether a secret's value can be told from ordinary text.

    SDKs insist on a key, so for a local server people set one to "ollama", "EMPTY" or "test".
    """
    value = value.strip()
    is_word = len(value) < SHORTEST_LEARNED and re.fullmatch(r"[A-Za-z_-]+", value)
    return len(value) >= SHORTEST and not (is_word and name in PROVIDER_KEYS)


def _spellings(value: str, stand_in: str) -> dict[bytes, bytes]:
    """The ways in which programs write `value`, each with `stand_in` written the same way."""
    raw, plain = os.fsencode(value), os.fsencode(stand_in)
    escaped = json.dumps(value)[1:-1]
    quoted = (quote(raw), quote(raw, safe=""), quote_plus(raw), repr(value)[1:-1], escaped)
    nested = (json.dumps(escaped)[1:-1], escaped.replace("/", "\\/"))
    by_javascript = (quote(raw, safe="!'()*"), json.dumps(value, ensure_ascii=False)[1:-1])
    return {
        **{
            value.encode(wide, "surrogatepass"): stand_in.encode(wide)
            for wide in ("utf-16-le", "utf-16-be")
        },
        base64.b64encode(raw): base64.b64encode(plain),
        base64.urlsafe_b64encode(raw): base64.urlsafe_b64encode(plain),
        **dict.fromkeys(map(os.fsencode, quoted + nested + by_javascript), plain),
        raw: plain,
    }


def _inside_base64(value: str, stand_in: str) -> Iterator[tuple[bytes, bytes]]:
    """The characters that `value` alone decides in a longer base64 text, wherever it begins.

    Each comes with those of `stand_in`, padded so that the rest of the text still decodes.
    """
    raw, plain = os.fsencode(value), os.fsencode(stand_in)
    plain += b"-" * ((len(raw) - len(plain)) % 3)

    def inner(data: bytes, before: int, alphabet: bytes) -> bytes:
        text = base64.b64encode(bytes(before) + data, alphabet)
        return text[(before * 4 + 2) // 3 : (before + len(data)) * 4 // 3]

    for place in product(range(3), (b"+/", b"-_")) if len(raw) >= _SHORTEST_IN_BASE64 else ():
        yield inner(raw, *place), inner(plain, *place)


@lru_cache(maxsize=8)
def _compile(pattern: bytes) -> Any:
    import re2

    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.max_mem = 256 << 20  # Long tokens in all their spellings outgrow the default.
    return re2.compile(pattern, options)


@cache
def _shape(kind: str) -> re.Pattern[bytes]:
    return re.compile(KEY_SHAPES[kind].encode())


class Redactor:
    """Replaces named secrets, in their usual encodings, and anything shaped like a known key."""

    def __init__(self, secrets: Mapping[str, str] | None = None) -> None:
        self.found: set[str] = set()
        """The name or kind of each secret replaced so far."""
        self._known: dict[bytes, tuple[str, bytes]] = {}
        self._reach = _LONGEST_SHAPE
        self._pattern: Any = None
        self._lock = threading.Lock()
        self.learned: dict[str, str] = {}
        """Each value that `learn` took up, and its name."""
        for name, value in (secrets or {}).items():
            if findable(name, value):
                bare = value.strip()  # A value read from a file often brings its line end along.
                self._add(name, bare, _inside_base64(bare, placeholder(name)))

    def learn(self, name: str, value: str) -> None:
        """From now on, also replace a value that was seen in use as a credential."""
        new = PREFIX not in value and os.fsencode(value) not in self._known
        if new and len(value) >= SHORTEST_LEARNED and len(self._known) < _MOST_KNOWN:
            self.learned[value] = name
            self._add(name, value)

    def _add(self, name: str, value: str, more: Iterable[tuple[bytes, bytes]] = ()) -> None:
        forms = dict(more) | _spellings(value, placeholder(name))
        with self._lock:
            self._known.update((form, (name, stand_in)) for form, stand_in in forms.items())
            self._reach = max(self._reach, *map(len, forms))
            self._pattern = None

    def _compiled(self) -> Any:
        with self._lock:
            if self._pattern is None:
                literals = [
                    b"".join(b"\\x%02x" % byte for byte in form)
                    for form in sorted(self._known, key=len, reverse=True)
                ]
                self._pattern = _compile(b"|".join([*literals, *_SHAPES]))
            return self._pattern

    def spans(self, data: bytes, start: int = 0) -> Iterator[tuple[int, int, bytes]]:
        """Where each secret from `start` on begins and ends, and what should replace it."""
        for match in self._compiled().finditer(data, start):
            yield match.start(), match.end(), self._replacement(match.group())

    def scrub(self, data: bytes) -> bytes:
        return b"".join(self.stream([data]))

    def scrub_text(self, text: str) -> str:
        return self.scrub(text.encode(errors="surrogateescape")).decode(errors="surrogateescape")

    def stream(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """`chunks` without secrets, including those that straddle two chunks."""
        scrubber = Scrubber(self)
        yield from map(scrubber.feed, chunks)
        yield scrubber.feed(b"", final=True)

    def _replacement(self, secret: bytes) -> bytes:
        if secret in self._known:
            name, replacement = self._known[secret]
        else:
            escape = secret[:2] if secret.startswith(b"\\") else b""
            name = next(k for k in KEY_SHAPES if _shape(k).fullmatch(secret[len(escape) :]))
            replacement = escape + placeholder(name).encode()
        self.found.add(name)
        return replacement


class Scrubber:
    """Redacts one stream piece by piece, holding back what may yet turn out to be a secret."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._held = b""
        self._context = b""  # the byte before those held, which decides where a word begins

    def feed(self, chunk: bytes, *, final: bool = False) -> bytes:
        data, at = self._context + self._held + chunk, len(self._context)
        settled = len(data) if final else len(data) - self._redactor._reach
        pieces = []
        if settled > at:
            for start, end, replacement in self._redactor.spans(data, at):
                if start >= settled:
                    break
                pieces += [data[at:start], replacement]
                at = end
            pieces.append(data[at:settled])
            at = max(at, settled)
        self._context, self._held = data[max(at - 1, 0) : at], data[at:]
        return b"".join(pieces)
