"""JSONPath (RFC 9535) from plans and cases, with a bound on what one query may cost."""

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

from failarium._util import limits
from failarium._util.errors import FailariumError, invalid
from failarium._util.regex import compile_regex

Location = tuple[str | int, ...]

_LONGEST = 4096
_MOST_SEGMENTS = 128
_STEPS, _STEPS_PER_VALUE = 20_000, 16
"""How many looks into a document one query may take: so many, and more for each of its values."""
_STEPS_TO_COMPILE_A_CHARACTER = 8


@lru_cache(maxsize=256)
def compile_path(path: str) -> Any:
    from jsonpath_rfc9535 import JSONPathError

    limits.check("a JSONPath", len(path), _LONGEST, "characters")
    limits.charge_pattern(len(path) * _STEPS_TO_COMPILE_A_CHARACTER)
    try:
        query = _environment().compile(path)
    except (JSONPathError, RecursionError, ValueError, OverflowError) as error:
        raise invalid(f"{path!r:.80} is not a JSONPath such as $.result.status: {error}") from error
    limits.check("a JSONPath", len(query.segments), _MOST_SEGMENTS, "segments")
    return query


def find(path: str, document: Any) -> dict[Location, Any]:
    """The place and the value of each thing that `path` selects in `document`."""
    from jsonpath_rfc9535 import JSONPathError

    query = compile_path(path)
    try:
        # One that names a single place costs no more than its length.
        nodes = query.find(document if query.singular_query() else _metered(document, path))
    except (JSONPathError, RecursionError) as error:
        message = f"the JSON is nested too deeply for the JSONPath {path!r:.80}"
        raise FailariumError(message, code="limit_exceeded") from error
    return {node.location: _at(document, node.location) for node in nodes}


def _at(value: Any, location: Location) -> Any:
    for step in location:
        value = value[step]
    return value


def _metered(document: Any, path: str) -> Any:
    """A copy that counts each look into it, since a short path can ask for very many."""
    steps, most = 0, _STEPS

    def charged(amount: int) -> None:
        nonlocal steps
        if (steps := steps + amount) > most:
            limits.check(f"the JSONPath {path!r:.80}", steps, most, "steps")

    class Object(dict[str, Any]):
        def __getitem__(self, key: str) -> Any:
            charged(1)
            return super().__getitem__(key)

        def items(self) -> Any:
            charged(len(self) + 1)
            return super().items()

    class Array(list[Any]):
        def __getitem__(self, at: Any) -> Any:
            charged(len(self) + 1 if isinstance(at, slice) else 1)
            return super().__getitem__(at)

        def __iter__(self) -> Iterator[Any]:
            charged(len(self) + 1)
            return super().__iter__()

    def copy(value: Any) -> Any:
        nonlocal most
        most += _STEPS_PER_VALUE
        if isinstance(value, dict):
            return Object({key: copy(item) for key, item in value.items()})
        return Array(map(copy, value)) if isinstance(value, list) else value

    return copy(document)


@cache
def _environment() -> Any:
    """The standard one, with RE2 in place of a regex engine that backtracks."""
    from jsonpath_rfc9535 import JSONPathEnvironment
    from jsonpath_rfc9535.function_extensions import Match

    class Linear(Match):
        def __init__(self, method: str) -> None:
            self._method = method

        def __call__(self, string: object, pattern: object) -> bool:
            if not (isinstance(string, str) and isinstance(pattern, str)):
                return False
            try:
                return getattr(compile_regex(pattern), self._method)(string) is not None
            except (FailariumError, UnicodeError):  # The RFC has a bad pattern match nothing.
                return False

    environment = JSONPathEnvironment()
    environment.function_extensions.update(match=Linear("fullmatch"), search=Linear("search"))
    return environment
