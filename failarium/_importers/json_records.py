"""The records of a JSON or JSON Lines file that may be too large to parse at once.

The standard parser is given a window of the text. A value that fits in the window is parsed whole.
One that does not is opened here, and its items or members are parsed one by one. So memory follows
the largest record, and what Python's `json` writes is read, such as NaN and lone surrogates.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple, NoReturn

from failarium._archive.json_lines import GAP
from failarium._model import decode
from failarium._util import limits
from failarium._util.errors import FailariumError

_WINDOW = 128 * limits.KIB
"""Larger ones leave holes in the heap: at 1 MiB, an import takes half as much memory again."""
_MOST_MEMBERS = 1000
"""Of an object that is opened. These are parsed at Python's pace, and real ones have dozens."""
_MOST_EMPTY = 10_000
_LONGEST_TOKEN = 12
"""An error this near the window's end may be a literal or an escape that the window cut."""
_INCOMPLETE = object()
_SPACE = re.compile(r"[ \t\r\n]*")
_parse = json.JSONDecoder().raw_decode


class TraceRecord(NamedTuple):
    value: Any
    line: int
    name: str = ""
    """The member of an envelope under which it stood."""
    around: tuple[dict[str, Any], ...] = ()
    """Its envelopes. Members that follow it are in them only once the file is read further."""


class JsonRecords:
    """Reads one file once."""

    def __init__(
        self, chunks: Iterator[str], label: str, envelopes: Collection[str], longest: int
    ) -> None:
        """`longest` is the most characters in a record."""
        self._chunks, self._label, self._envelopes = chunks, label, envelopes
        self._longest = longest
        self._text, self._at, self._line = "", 0, 1
        self._is_all_read = False
        self._characters = self._values = self._containers = 0

    def __iter__(self) -> Iterator[TraceRecord]:
        while self._next(GAP):
            for record in self._records("", (), 0):
                self._containers -= limits.ENVELOPE_DEPTH
                yield record

    def _records(self, name: str, around: tuple[Any, ...], depth: int) -> Iterator[TraceRecord]:
        line, first = self._line, self._next()
        self._check_depth(depth)
        value = self._value(grow=first not in ("[", "{"))
        if value is not _INCOMPLETE:
            yield from self._inside(TraceRecord(value, line, name, around), depth)
        elif first == "[":
            for _ in self._items("]"):
                yield from self._records(name, around, depth + 1)
        else:
            yield from self._opened(TraceRecord({}, line, name, around), depth)

    def _opened(self, record: TraceRecord, depth: int) -> Iterator[TraceRecord]:
        members, is_envelope, characters, values = record.value, False, 0, 0
        for count in self._items("}"):
            limits.check(self._where, count, _MOST_MEMBERS, "members of a large object")
            key = self._value() if self._next() == '"' else self._refuse("expected a name")
            self._take(":")
            if key in self._envelopes and self._next() in ("[", "{"):
                is_envelope = True
                yield from self._records(key, (*record.around, members), depth + 1)
                continue
            before = self._characters, self._values
            members[key] = self._value()
            characters += self._characters - before[0]
            values += self._values - before[1]
            limits.check(self._where, characters, self._longest, "characters in a record")
            limits.check(self._where, values, limits.JSON_VALUES, "values in a record")
        if not is_envelope:
            yield record

    def _inside(self, record: TraceRecord, depth: int) -> Iterator[TraceRecord]:
        """The records in a value that was parsed whole."""
        value = record.value
        self._check_depth(depth)
        if isinstance(value, list):
            inner: Iterable[TraceRecord] = (TraceRecord(item, *record[1:]) for item in value)
        elif isinstance(value, dict) and not value.keys().isdisjoint(self._envelopes):
            names = [n for n in value if n in self._envelopes and isinstance(value[n], list | dict)]
            around = (*record.around, {n: value[n] for n in value if n not in names})
            inner = [TraceRecord(value[name], record.line, name, around) for name in names]
            if not inner:
                yield record
        else:
            yield record
            return
        # Empty lists and envelopes give no record, so the limit on records does not bound them.
        self._containers += 1
        limits.check(self._label, self._containers, _MOST_EMPTY, "empty lists and envelopes")
        for each in inner:
            yield from self._inside(each, depth + 1)

    def _items(self, close: str) -> Iterator[int]:
        """Step over a list's or an object's punctuation, and yield at each of its items."""
        self._advance(self._at + 1)
        count = 0
        while self._next() != close:
            if count:
                self._take(",")
            count += 1
            yield count
        self._take(close)

    def _value(self, *, grow: bool = True) -> Any:
        """The next value. If it is longer than the window, that grows or `_INCOMPLETE` is given."""
        self._next()
        self._fill(_WINDOW)
        while True:
            try:
                value, end = _parse(self._text, self._at)
                break
            except RecursionError:
                self._check_depth(limits.DEPTH)
            except json.JSONDecodeError as error:
                is_cut = error.pos > len(self._text) - _LONGEST_TOKEN or "Unterminated" in error.msg
                if self._is_all_read or not is_cut:
                    self._advance(error.pos)
                    self._refuse(error.msg.removesuffix(" at").removesuffix(" starting"))
            except ValueError as error:
                self._refuse(decode.reason(error))
            if not grow:
                return _INCOMPLETE
            held = len(self._text) - self._at
            limits.check(self._where, held, self._longest, "or more characters in a record")
            self._fill(min(2 * held, self._longest + 1))
            decode.check_values(self._text, self._where, limits.JSON_VALUES)
        self._characters += end - self._at
        self._values += decode.count_values(self._text[self._at : end], limits.JSON_VALUES)
        most = max(limits.JSON_VALUES, self._characters // limits.LOG_BYTES_PER_VALUE)
        limits.check(self._label, self._values, most, "or more values")
        self._advance(end)
        return value

    def _next(self, space: re.Pattern[str] = _SPACE) -> str:
        """Skip space, and give the character after it. At the end of the file there is none."""
        while True:
            self._advance(space.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or self._is_all_read:
                return self._text[self._at : self._at + 1]
            self._fill(1)

    def _take(self, mark: str) -> None:
        if self._next() != mark:
            self._refuse(f"expected {mark!r}")
        self._advance(self._at + 1)

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _fill(self, wanted: int) -> None:
        held = len(self._text) - self._at
        if held >= wanted or self._is_all_read:
            return
        pieces = [self._text[self._at :]]
        while held < wanted and not self._is_all_read:
            chunk = next(self._chunks, None)
            self._is_all_read = chunk is None
            pieces.append(chunk or "")
            held += len(pieces[-1])
        self._text, self._at = "".join(pieces), 0

    @property
    def _where(self) -> str:
        return f"{self._label}, line {self._line}"

    def _check_depth(self, depth: int) -> None:
        if depth >= limits.ENVELOPE_DEPTH:
            raise FailariumError(f"{self._where}, is nested too deeply", code="limit_exceeded")

    def _refuse(self, why: str) -> NoReturn:
        why = "it ends too soon" if self._is_all_read and self._at >= len(self._text) else why
        message = f"{self._where}, is not valid JSON: {why}"
        raise FailariumError(message, code="format_error") from None
