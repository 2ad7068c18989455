"""Environment variables: a dict of strings."""

import re
from collections.abc import Iterator, Mapping
from functools import partial

from failarium import sdk
from failarium_plugins.reducers._encoding import Utf8, utf8
from failarium_plugins.reducers._names import NAME, renamed_keys

_SETTING = re.compile(r"[a-z]{0,8}|[A-Z]{0,8}|[0-9]{0,8}")


class Env:
    """Drops variables, then shrinks their values.

    A value such as `1`, `true` or `small` is a setting, not text, and stays as it is: a part of
    it would mean something else, and would tell the reader less.
    """

    def parse(self, data: bytes) -> dict[str, str]:
        """Read what `env -0` prints."""
        entries = data.decode("utf-8", "surrogatepass").split("\0")
        return dict(entry.split("=", 1) for entry in entries if entry)

    def dump(self, value: Mapping[str, str]) -> bytes:
        if not isinstance(value, Mapping):
            raise TypeError(f"it takes a dict of strings, not {type(value).__name__}")
        for name, text in value.items():
            if not (isinstance(name, str) and isinstance(text, str)):
                raise TypeError(f"names and values are strings, and {name!r} or its value is not")
        return utf8("".join(f"{name}={text}\0" for name, text in value.items()))

    def names_in(self, value: Mapping[str, str]) -> Iterator[str]:
        """The variables that use others, and those that they use. The rest keep their names."""
        for name, text in value.items():
            if used := [word for word in NAME.findall(text) if word in value]:
                yield from (name, *used)

    def with_names(self, value: Mapping[str, str], new: Mapping[str, str]) -> Mapping[str, str]:
        return renamed_keys(value, lambda name: new.get(name, name))

    def moves(self, value: Mapping[str, str]) -> Iterator[sdk.Move[Mapping[str, str]]]:
        def put(name: str, text: str) -> dict[str, str]:
            return {**value, name: text}

        yield sdk.drop(list(value.items()), dict, name="variables")
        for name, text in value.items():
            if not _SETTING.fullmatch(text):
                yield sdk.part(text, partial(put, name), reducer=_Value(), name=name)


class _Value(Utf8):
    """One variable's value, which may be a list of paths."""

    def moves(self, value: str) -> Iterator[sdk.Move[str]]:
        if ":" in value and "://" not in value:
            yield sdk.drop(value.split(":"), ":".join, name="entries")
        yield sdk.part(value, str, reducer="text")
