"""Strict decoding of documents that anyone may have written. Errors name the field's path."""

import json
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, Literal, NoReturn, TypeVar, get_args, get_origin

import attrs
import cattrs
from cattrs import cols, gen
from cattrs.errors import ForbiddenExtraKeysError, IterableValidationError, IterableValidationNote
from cattrs.v import format_exception

from failarium._model.predicates import KINDS, Predicate
from failarium._util import encoding, limits
from failarium._util.errors import ErrorCode, FailariumError

T = TypeVar("T")

_MOST_REPORTED = 5
_LONGEST_REASON = 500
_SHAPES = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


def load_json_strictly(data: bytes | str, what: str, most_values: int = limits.JSON_VALUES) -> Any:
    """Parse JSON that has one meaning only: no repeated key, no NaN, and bounded nesting."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            raise ValueError("an object repeats a key")
        return members

    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a number")

    try:
        text = data if isinstance(data, str) else encoding.decode(data, "surrogatepass")
        check_values(text, what, most_values)
        document = json.loads(text, object_pairs_hook=unique, parse_constant=refuse)
    except RecursionError:
        raise FailariumError(f"{what} is nested too deeply", code="limit_exceeded") from None
    except ValueError as error:
        message = f"{what} is not valid JSON: {reason(error)}"
        raise FailariumError(message, code="format_error") from error
    check_depth(document, what)
    return document


def count_values(text: str, most: int) -> int:
    """About how many values a JSON text has, without parsing it. Counting may stop past `most`.

    A value follows each comma and opening bracket that is not inside a string.
    """
    if "\\" in text:  # Without these escapes, every quote opens or closes a string.
        text = text.replace("\\\\", "").replace('\\"', "")
    count, inside = 0, 0
    for start in range(0, len(text), limits.MIB):  # a slice at a time, to keep the list short
        pieces = text[start : start + limits.MIB].split('"')
        count += sum(map("".join(pieces[inside::2]).count, ",[{"))
        inside = (inside + len(pieces) - 1) % 2
        if count > most:
            break
    return count


def check_values(text: str, what: str, most: int) -> None:
    """Refuse a JSON text of so many values that parsing it would take too much time or memory."""
    if len(text) > most:
        limits.check(what, count_values(text, most), most, "or more values")


def reason(error: BaseException) -> str:
    """What a parser found wrong, without Python's advice to raise its limit on digits."""
    if "integer string conversion" in str(error):
        return "a number has too many digits"
    return str(error)[:_LONGEST_REASON]


def check_depth(document: Any, what: str, most: int = limits.DEPTH) -> None:
    level, depth = [document], 0
    while level := [value for value in level if isinstance(value, dict | list)]:
        depth += 1
        limits.check(what, depth, most, "levels of nesting")
        level = [item for v in level for item in (v.values() if isinstance(v, dict) else v)]


def decode(
    document: Any,
    cls: type[T],
    *,
    what: str,
    code: ErrorCode,
    converter: cattrs.Converter | None = None,
) -> T:
    """`document` as a `cls`. Unless `converter` says otherwise, unknown fields are passed over."""
    try:
        with limits.pattern_budget():
            return (converter or _tolerant()).structure(document, cls)
    except Exception as error:
        found = cattrs.transform_error(error, format_exception=_explain)
        more = "; and more" if len(found) > _MOST_REPORTED else ""
        message = f"{what} is not valid: {'; '.join(found[:_MOST_REPORTED])}{more}"
    # Not chained: cattrs's errors do not survive the pickling by which Dask sends one back.
    raise FailariumError(message, code=code)


def strict_converter(*, forbid_extra_keys: bool) -> cattrs.Converter:
    """A converter that, unlike the default one, never turns one JSON type into another."""
    converter = cattrs.Converter(forbid_extra_keys=forbid_extra_keys)

    def sequence(cls: Any) -> Callable[[Any, Any], Any]:
        item_type, *_ = get_args(cls) or [Any]
        build = list if get_origin(cls) is list else tuple

        def read(value: list[Any], _: Any) -> Any:
            if item_type is int and set(map(type, value)) <= {int}:  # A tape has millions of these.
                return build(value)
            return build(_each(converter, enumerate(value), item_type))

        return _expecting(list, read)

    def mapping(cls: Any) -> Callable[[Any, Any], Any]:
        key_type, item_type = get_args(cls) or (Any, Any)

        def read(value: dict[Any, Any], _: Any) -> dict[Any, Any]:
            keys = _each(converter, zip(value, value, strict=True), key_type)
            return dict(zip(keys, _each(converter, value.items(), item_type), strict=True))

        return _expecting(dict, read)

    def predicate(value: dict[str, Any], _: Any) -> Predicate:
        fields = dict(value)
        if (kind := fields.pop("kind", None)) not in list(KINDS):
            raise ValueError(
                f"unknown kind of predicate {_show(kind)}; a newer release may know it"
            )
        return converter.structure(fields, KINDS[kind])

    for scalar in (str, int, float, bool):
        converter.register_structure_hook(scalar, _expecting(scalar, lambda value, cls: cls(value)))
    converter.register_structure_hook_factory(cols.is_sequence, sequence)
    converter.register_structure_hook_factory(cols.is_mapping, mapping)
    converter.register_structure_hook_factory(
        attrs.has, lambda cls: _expecting(dict, _fields_in_place(converter, cls))
    )
    converter.register_structure_hook_func(_is_literal, _choice)
    converter.register_structure_hook_func(lambda c: c is Predicate, _expecting(dict, predicate))
    return converter


def _each(converter: cattrs.Converter, items: Iterable[tuple[Any, Any]], cls: Any) -> list[Any]:
    """Reads items, each given with its place. cattrs would keep an error for each of millions."""
    read = converter.get_structure_hook(cls)
    found, errors = [], []
    for place, item in items:
        try:
            found.append(read(item, cls))
        except Exception as error:
            error.add_note(IterableValidationNote("in a collection", place, cls))
            errors.append(error)
            if len(errors) > _MOST_REPORTED:
                break
    if errors:
        raise IterableValidationError("some items are not valid", errors, cls)
    return found


def _fields_in_place(converter: cattrs.Converter, cls: type) -> Any:
    """Reads an attrs class. Each field is checked as it is read, so an error has that path."""

    def reading(field: Any) -> Any:
        def read(value: Any, _: Any) -> Any:
            raw = field.metadata.get("raw")
            value = field.converter(value) if raw else converter.structure(value, field.type)
            if field.validator:
                field.validator(None, field, value)
            return value

        return cattrs.override(struct_hook=read)

    attrs.resolve_types(cls)
    checked = [field for field in attrs.fields(cls) if field.validator or field.metadata.get("raw")]
    return gen.make_dict_structure_fn(cls, converter, **{f.name: reading(f) for f in checked})


@cache
def strict() -> cattrs.Converter:
    """The converter for what people write by hand, where an unknown field is a slip."""
    return strict_converter(forbid_extra_keys=True)


@cache
def _tolerant() -> cattrs.Converter:
    return strict_converter(forbid_extra_keys=False)


def _expecting(shape: type, hook: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def checked(value: Any, cls: Any) -> Any:
        if type(value) is not shape and (type(value), shape) != (int, float):
            raise ValueError(f"expected {_SHAPES[shape]}, not {_show(value)}")
        return hook(value, cls)

    return checked


def _is_literal(cls: Any) -> bool:
    return getattr(cls, "__origin__", None) is Literal


def _choice(value: Any, cls: Any) -> Any:
    if not any(value == choice and type(value) is type(choice) for choice in get_args(cls)):
        raise ValueError(f"expected {' or '.join(map(repr, get_args(cls)))}, not {_show(value)}")
    return value


def _show(value: Any) -> str:
    return _SHAPES[type(value)] if type(value) in (list, dict) else f"{value!r:.60}"


def _explain(error: BaseException, cls: type | None) -> str:
    if isinstance(error, ValueError | OverflowError | FailariumError):
        return reason(error)
    if isinstance(error, MemoryError):
        raise error  # It says nothing about the document.
    if isinstance(error, ForbiddenExtraKeysError):  # In YAML, a key need not be text.
        names = ", ".join(sorted(map(str, error.extra_fields)))
        return f"extra fields found ({names[:_LONGEST_REASON]})"
    return format_exception(error, cls)
