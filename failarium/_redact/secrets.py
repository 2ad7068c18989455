"""Finding secrets in bytes and putting placeholders in their stead.

A placeholder is also the value that a replay gets for the secret. So whatever the real run did
with the real value, the replay does with the placeholder, and the two read the same.
"""

import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any, Protocol

from failarium._model.case import Case
from failarium._redact import names
from failarium._redact.spellings import MOST_BYTES_PER_BYTE, Spelling, spellings
from failarium._redact.stored import StoredValues

# Each value enlarges the pattern, and a server may set a new cookie with every response. So there
# are two bounds on the length of all values together: for seeking every escaping, and for learning.
_THOROUGH_CHARACTERS = 2000
_LEARNED_CHARACTERS = 100_000

PREFIX = "failarium-secret-"

STARTING_KEYS = ("ANTHROPIC_API_KEY", "GEMINI_API_KEY", "OPENAI_API_KEY")
"""SDKs will not start without one, so an imported case's program gets placeholders."""
PROVIDER_KEYS = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "AWS_BEARER_TOKEN_BEDROCK",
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
    # One that was replaced before ends with its placeholder, whatever a stream joins on to it.
    "jwt": r"\beyJ[A-Za-z0-9_-]{10,}\.eyJ[A-Za-z0-9_-]{10,}\."
    rf"(?:{PREFIX}jwt|[A-Za-z0-9_-]{{10,}})",
    # PGP's and encrypted keys begin with a few lines such as "Version: 2" or "DEK-Info: ...".
    "private-key": r"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?:\s|\\[nr])+[A-Za-z-]+: [^\n\\]*)*[A-Za-z0-9+/=\s\\]{40,}"
    r"-----END [A-Z ]*PRIVATE KEY(?: BLOCK)?-----",
}
"""What is replaced in every run. Stored cases hold these names, so they are part of the format.
`share` and `cases site` also use a secret scanner, which knows hundreds more."""
_LONGEST_SHAPE = 16384
"""A PGP key of 4,096 bits with two subkeys takes about 10,000 characters."""
# In a JSON string or a URL, a key may follow the last character of an escape, not a word boundary.
_ESCAPE = r"\\[nrt]|%[0-9A-Fa-f]{2}"
_SHAPES = [
    (rf"(?:\b|{_ESCAPE}){shape[2:]}" if shape.startswith(r"\b") else shape).encode()
    for shape in KEY_SHAPES.values()
]
_ESCAPED = re.compile(rb"[\\%&+\n]|\A[0-9A-Fa-f]+\Z")
"""What any spelling but the usual one has: an escape, a line break, or hex in upper case."""

ByteEdit = tuple[int, int, bytes]
"""Where something begins and ends, and what should replace it."""


class Finder(Protocol):
    def __call__(self, data: bytes, start: int = 0, /) -> Iterable[ByteEdit]: ...


def placeholder(name: str) -> str:
    """What stands for a secret. It needs no quoting in a URL, header, cookie, JSON or a shell."""
    return PREFIX + name


def findable(name: str, value: str) -> bool:
    """Whether a secret's value can be told from ordinary text.

    SDKs insist on a key, so for a local server people set one to "ollama", "EMPTY" or "test".
    """
    value = value.strip()
    is_word = len(value) < names.SHORTEST_KEY and re.fullmatch(r"[A-Za-z_-]+", value)
    return len(value) >= names.SHORTEST and not (is_word and name in PROVIDER_KEYS)


def is_jwt(value: str) -> bool:
    return _shape("jwt").fullmatch(os.fsencode(value)) is not None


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

    def __init__(
        self, secrets: Mapping[str, str] | None = None, *, replaying: Case | None = None
    ) -> None:
        self.found: set[str] = set()
        """The name or kind of each secret replaced so far."""
        self.learned: dict[str, str] = {}
        """Each value that `learn` took up, and its name."""
        self.stored = StoredValues(replaying)
        self._known: dict[bytes, tuple[str, Spelling]] = {}
        self._characters = 0
        self._reach = _LONGEST_SHAPE
        self._pattern: Any = None
        self._identified: dict[bytes, tuple[str, Spelling] | None] = {}
        self._lock = threading.Lock()
        # The shortest are first, so that one long key does not use up the thorough search.
        for name, value in sorted((secrets or {}).items(), key=lambda pair: len(pair[1])):
            bare = value.strip()  # A value read from a file often brings its line end along.
            if findable(name, bare) and not names.is_default_password(bare):
                self.add(name, bare)

    def learn(self, name: str, value: str) -> None:
        """From now on, also replace a value that was seen in use as a credential."""
        by_chance = value.isdigit() or names.is_words(value)
        if len(value) < (names.SHORTEST_KEY if by_chance else names.SHORTEST_PASSWORD):
            return
        new = PREFIX not in value and os.fsencode(value) not in self._known
        fits = self._characters + len(value) <= _LEARNED_CHARACTERS
        if new and fits and not self.stored.shows(value):
            self.learned[value] = name
            self.add(name, value)

    def add(self, name: str, value: str) -> None:
        """From now on, replace `value`, however ordinary it is."""
        with self._lock:
            self._characters += len(value)
            thorough = self._characters <= _THOROUGH_CHARACTERS
            for spelling in spellings(value, placeholder(name), thorough=thorough):
                self._known[spelling.usual] = name, spelling
                self._reach = max(self._reach, len(spelling.usual) * MOST_BYTES_PER_BYTE)
            self._pattern, self._identified = None, {}

    def _compiled(self) -> Any:
        with self._lock:
            if self._pattern is None:
                # The longest is first, since one value may begin another.
                known = sorted(self._known, key=len, reverse=True)
                patterns = [self._known[usual][1].pattern for usual in known]
                self._pattern = _compile(b"|".join([*patterns, *_SHAPES]))
            return self._pattern

    def spans(self, data: bytes, start: int = 0, /) -> Iterator[ByteEdit]:
        """Where each secret from `start` on begins and ends, and what should replace it."""
        for begin, end, replacement, _ in self.named_spans(data, start):
            yield begin, end, replacement

    def named_spans(self, data: bytes, start: int = 0) -> Iterator[tuple[int, int, bytes, str]]:
        """`spans`, each with the name or kind of its secret."""
        for match in self._compiled().finditer(data, start):
            begin, end = match.span()
            if known := self._known.get(match.group()) or self._escaped(match.group()):
                name, replacement = known[0], known[1].stand_in
            else:
                key = re.sub(f"^(?:{_ESCAPE})".encode(), b"", match.group())
                if self.stored.on_tape(key) and PREFIX.encode() not in key:
                    continue
                name = next(kind for kind in KEY_SHAPES if _shape(kind).fullmatch(key))
                replacement = match.group().removesuffix(key) + placeholder(name).encode()
            if PREFIX.encode() not in match.group():  # which is a JWT that was replaced before
                self.found.add(name)
            yield begin, end, replacement, name

    def _escaped(self, secret: bytes) -> tuple[str, Spelling] | None:
        """The known value that `secret` spells. Groups would tell, but RE2 is slow with many."""
        identified = self._identified
        if secret not in identified:
            known = list(self._known.values()) if _ESCAPED.search(secret) else []
            fitting = (pair for pair in known if _compile(pair[1].pattern).fullmatch(secret))
            identified[secret] = next(fitting, None)
        return identified[secret]

    def scrub(self, data: bytes, find: Finder | None = None) -> bytes:
        return Scrubber(self, find).feed(data, final=True)

    def scrub_text(self, text: str, find: Finder | None = None) -> str:
        data = text.encode(errors="surrogateescape")
        return self.scrub(data, find).decode(errors="surrogateescape")

    def stream(self, chunks: Iterable[bytes], find: Finder | None = None) -> Iterator[bytes]:
        """`chunks` without secrets, including those that straddle two chunks."""
        scrubber = Scrubber(self, find)
        yield from map(scrubber.feed, chunks)
        yield scrubber.feed(b"", final=True)


class Scrubber:
    """Redacts one stream piece by piece, holding back what may yet turn out to be a secret."""

    def __init__(self, redactor: Redactor, find: Finder | None = None) -> None:
        self._redactor = redactor
        self._find = find or redactor.spans
        self._held = b""
        self._context = b""  # the byte before those held, which decides where a word begins

    def feed(self, chunk: bytes, *, final: bool = False) -> bytes:
        data, at = self._context + self._held + chunk, len(self._context)
        settled = len(data) if final else len(data) - self._redactor._reach
        pieces = []
        if settled > at:
            for start, end, replacement in self._find(data, at):
                if start >= settled:
                    break
                pieces += [data[at:start], replacement]
                at = end
            pieces.append(data[at:settled])
            at = max(at, settled)
        self._context, self._held = data[max(at - 1, 0) : at], data[at:]
        return b"".join(pieces)
