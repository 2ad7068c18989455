"""The records of a YAML file, built one at a time from the parser's events.

Only JSON's types and `!!binary` are made. Any other tag is passed over, so nothing is constructed
on a file's say.
"""

import base64
import re
from collections.abc import Collection, Iterator
from typing import Any

import yaml

from failarium._importers.json_records import TraceRecord
from failarium._util import limits
from failarium._util.errors import FailariumError

_LOADER: Any = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})(\.[0-9]{0,30}(?:[eE][-+]?[0-9]{1,3})?)?")
_CHARACTERS_PER_VALUE = 128
"""A long text counts as several values, since an alias may repeat it."""


class YamlRecords:
    """Reads one file once."""

    def __init__(
        self, chunks: Iterator[str], label: str, envelopes: Collection[str], longest: int
    ) -> None:
        """`longest` is the most characters in a record."""
        self._most = longest // _CHARACTERS_PER_VALUE
        self._chunks, self._longest, self._unparsed = filter(None, chunks), longest, 0
        self._events: Iterator[Any] = yaml.parse(self, _LOADER)
        self._label, self._envelopes = label, envelopes
        self._anchors: dict[str, tuple[Any, int]] = {}
        """What each anchor names, and how many values that is."""
        self._values = self._before_record = 0

    def read(self, size: int = 0, /) -> str:
        """The parser's source. It would take in a scalar of any length before it gives an event."""
        limits.check(self._label, self._unparsed, self._longest, "or more characters in a record")
        chunk = next(self._chunks, "")
        self._unparsed += len(chunk)
        return chunk

    def __iter__(self) -> Iterator[TraceRecord]:
        try:
            for event in self._events:
                self._count(event, 1)
                if isinstance(event, yaml.CollectionStartEvent):
                    yield from self._records(event, 1)
        except (yaml.YAMLError, ValueError) as error:
            mark, why = getattr(error, "problem_mark", None), getattr(error, "problem", None)
            where = f", line {mark.line + 1}," if mark else ""
            message = f"{self._label}{where} is not valid YAML: {why or 'it has unreadable bytes'}"
            raise FailariumError(message, code="format_error") from None

    def _records(self, start: Any, depth: int) -> Iterator[TraceRecord]:
        limits.check(self._label, depth, limits.ENVELOPE_DEPTH, "levels of nesting")
        self._before_record = self._values
        self._count(start, 1)
        line = start.start_mark.line + 1
        if isinstance(start, yaml.SequenceStartEvent):
            for event in self._inside():
                yield from self._records(event, depth + 1)
        elif isinstance(start, yaml.MappingStartEvent):
            members, is_envelope = {}, False
            for event in self._inside():
                name, value = self._name(event), next(self._events)
                if name in self._envelopes and isinstance(value, yaml.CollectionStartEvent):
                    is_envelope = True
                    yield from self._records(value, depth + 1)
                else:
                    members[name] = self._value(value, depth + 1)
            if not is_envelope:
                yield TraceRecord(members, line)
        else:
            yield TraceRecord(self._value(start, depth), line)

    def _inside(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _name(self, event: Any) -> str:
        if not isinstance(event, yaml.ScalarEvent):
            raise _refusal("a key is not text", event)
        return event.value

    def _value(self, event: Any, depth: int) -> Any:
        limits.check(self._label, depth, limits.DEPTH, "levels of nesting")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _refusal("an alias has no anchor", event)
            value, size = self._anchors[event.anchor]
            self._count(event, size)
            return value
        before = self._values
        self._count(event, 1 + len(getattr(event, "value", "")) // _CHARACTERS_PER_VALUE)
        if isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._inside()]
        elif isinstance(event, yaml.MappingStartEvent):
            value = {
                self._name(key): self._value(next(self._events), depth + 1)
                for key in self._inside()
            }
        else:
            value = _scalar(event)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _count(self, event: Any, values: int) -> None:
        self._values += values
        self._unparsed = 0
        most = max(self._most, event.end_mark.index // limits.YAML_BYTES_PER_VALUE)
        limits.check(self._label, self._values, most, "or more values")
        in_record = self._values - self._before_record
        limits.check(self._label, in_record, self._most, "values in a record")


def _refusal(why: str, event: Any) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(None, None, why, event.start_mark)


def _scalar(event: Any) -> Any:
    if event.tag == "tag:yaml.org,2002:binary":
        return base64.b64decode(event.value)
    if event.tag or event.style:
        return event.value
    if number := _NUMBER.fullmatch(event.value):
        return float(event.value) if number[1] else int(event.value)
    return _WORDS.get(event.value, event.value)
