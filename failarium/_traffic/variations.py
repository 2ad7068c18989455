"""What two runs of one program write differently, though nothing has changed.

That is a time, a duration, a fresh id or a temporary name. Any other difference, an amount above
all, is a real one.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from failarium._model.signature import TEMP
from failarium._redact.names import snake_case
from failarium._traffic import id_shapes
from failarium._traffic.differences import FieldChange

VariationKind = Literal["time", "duration", "id", "path"]

_NUMBER = r"\d+(?:\.\d+)?(?:e-\d+)?"
_DAY = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? +"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_DATE = (
    rf"\d{{4}}[-/]\d\d[-/]\d\d|\d\d/\d\d/\d{{2,4}}"
    rf"|(?:{_DAY})?(?:{_MONTH} +\d\d?(?:, \d{{4}})?\b|\d\d?[ /]{_MONTH}[ /]\d{{4}})"
)
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M|Z|[+-]\d\d:?\d\d)?"
_EPOCH = r"[12]\d{9}(?:\.\d+|\d{3}|\d{6}|\d{9})?\b"
_UNIT = r" ?(?:[mµun]?s|secs?|seconds?|min)\b"
_TEMPORARY = rf"(?:{TEMP}|(?:/private)?(?:/tmp|/var/folders))/[\w./+-]*"
_TOKEN = re.compile(
    rf"(?P<path>{_TEMPORARY})"
    rf"|(?P<time>(?:{_DATE})(?:[T :]{_CLOCK})?|{_CLOCK}|\d{{8}}[T_-]\d{{6}}(?![\da-f])|{_EPOCH})"
    rf"|(?P<duration>{_NUMBER}{_UNIT})"
    rf"|(?P<word>{id_shapes.UUID}|\d+\.\d+(?:e-\d+)?|\w[\w-]*)"
    r"|\s+|.",
    re.ASCII | re.DOTALL,
)
_NAMES_A_DURATION = re.compile(
    r"(?:^|_)(?:took|elapsed|duration|latency|runtime|uptime|time|seconds|secs|[mun]s)(?:_|$)"
)
_MOST_CHARACTERS = 100_000
_LONG_ID = 32


class Variation(NamedTuple):
    kind: VariationKind
    was: str
    now: str
    lead: str
    """The text before it, back to the nearest word, which tells it from others of its shape."""
    is_first: bool = False
    """Whether `lead` goes back to the start."""

    @property
    def pattern(self) -> str:
        """A pattern in RE2's syntax for the value in any run, with its lead."""
        closing = r"\]?" if self.lead.endswith("[") else ""
        return "^" * self.is_first + _literal(self.lead) + self._shape() + closing

    def _shape(self) -> str:
        if self.kind == "path":
            return _TEMPORARY
        if self.kind == "duration":
            return _NUMBER if re.fullmatch(_NUMBER, self.was) else _NUMBER + _UNIT
        if self.kind == "time":
            runs = {"digits": r"\d+", "letters": "[A-Za-z]+", "spaces": " +"}
            parts = re.finditer(
                r"(?P<digits>\d+)|(?P<letters>[A-Za-z]+)|(?P<spaces> +)|.", self.was
            )
            return "".join(runs.get(p.lastgroup or "") or _literal(p[0]) for p in parts)
        if re.fullmatch(id_shapes.UUID, self.was):
            return id_shapes.UUID
        was, now = id_shapes.core(self.was, self.now)
        prefix = _literal(self.was.partition(was)[0])
        if not id_shapes.look_random(was, now):
            return prefix + (r"\d+" if (was + now).isdigit() else r"[\w-]+")
        letters = "0-9a-f" if re.fullmatch("[0-9a-f]+", was + now) else r"\w-"
        return f"{prefix}[{letters}]{{{min(len(was), len(now), _LONG_ID)},}}"


def variations(was: str, now: str, label: str = "") -> list[Variation] | None:
    """How two texts differ, or None if they differ in anything else. `label` names the text."""
    if max(len(was), len(now)) > _MOST_CHARACTERS:
        return None
    old, new = list(_labelled(was, label)), list(_TOKEN.finditer(now))
    if len(old) != len(new):
        return None
    found = []
    for token, other in zip(old, new, strict=True):
        if token.text == other[0] or (token.text + other[0]).isspace():
            continue
        kind = _kind(token, other[0]) if token.group == other.lastgroup else None
        if kind is None:
            return None
        found.append(Variation(kind, token.text, other[0], token.lead, token.is_first))
    return found


def variations_in(change: FieldChange) -> list[Variation] | None:
    """`variations`, for one field of a request."""
    path, *values = change
    if not all(type(value) in (str, int, float) for value in values):
        return None
    return variations(str(values[0]), str(values[1]), field_name(path))


def field_name(path: str) -> str:
    return re.sub(r"(?:\[\d+\])+$", "", path).rpartition(".")[2]


def measurements(text: str, label: str = "") -> Iterator[Variation]:
    """The times and measured durations in a text. Two runs may well agree in them by chance."""
    for token in _labelled(text[:_MOST_CHARACTERS], label):
        is_measured = "." in token.text or _NAMES_A_DURATION.search(snake_case(token.label))
        if token.group == "time" or (token.group == "duration" and is_measured):
            kind: VariationKind = "time" if token.group == "time" else "duration"
            yield Variation(kind, token.text, token.text, token.lead, token.is_first)


class _Token(NamedTuple):
    group: str | None
    text: str
    label: str
    """The nearest word before it."""
    lead: str
    is_first: bool


def _labelled(text: str, label: str) -> Iterator[_Token]:
    lead, is_first = "", True
    for found in _TOKEN.finditer(text):
        word = found[0]
        yield _Token(found.lastgroup, word, label, lead, is_first)
        if found.lastgroup is None and "\n" not in word:
            lead += word
            continue
        # A word with a digit may be one that varies, so it leads nothing.
        lead = word if re.fullmatch(r"[A-Za-z_-]+", word) else ""
        label, is_first = lead, False


def _kind(token: _Token, now: str) -> VariationKind | None:
    match token.group:
        case "time" | "duration" | "path":
            return token.group
        case "word" if all(re.fullmatch(_NUMBER, value) for value in (token.text, now)) and (
            _NAMES_A_DURATION.search(snake_case(token.label))
        ):
            return "duration"
        case "word" if id_shapes.look_random(*id_shapes.core(token.text, now)):
            return "id"
        case "word" if id_shapes.is_named_an_id(token.label) and (
            all(re.search(r"\d", value) and "." not in value for value in (token.text, now))
        ):
            return "id"
    return None


def _literal(text: str) -> str:
    """`text` as a pattern. Python's own escaping is not all valid in RE2."""
    escaped = re.sub(r"[][\\^$.|?*+(){}]", r"\\\g<0>", text)
    return re.sub(r" +", " +", escaped)
