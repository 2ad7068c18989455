"""Strict decoding of documents that anyone may have written. Errors name the field's path."""

import codecs
import json
from collections.abc import Callable
from functools import cache
from typing import Any, Literal, NoReturn, TypeVar, get_args, get_origin

import attrs
import cattrs
from cattrs import cols, gen
from cattrs.v import format_exception

from failarium._model.predicates import KINDS, Predicate
from failarium._util import limits
from failarium._util.errors import ErrorCode, FailariumError

T = TypeVar("T")

_MOST_REPORTED = 5
_SHAPES = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


def text(data: bytes) -> str:
    """The text of a file, however an editor saved it."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def load_json_strictly(data: bytes | str, what: str) -> Any:
    """Parse JSON that has one meaning only: no repeated key, no NaN, and bounded nesting."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            raise ValueError("an object repeats a key")
        return members

    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a number")

    try:
        document = json.loads(data, object_pairs_hook=unique, parse_constant=refuse)
    except RecursionError:
        raise FailariumError(f"{what} is nested too deeply", code="limit_exceeded") from None
    except ValueError as error:
        raise FailariumError(f"{what} is not valid JSON: {error}", code="format_error") from error
    check_depth(document, what)
    return document


def check_depth(document: Any, what: str) -> None:
    level, depth = [document], 0
    while level := [value for value in level if isinstance(value, dict | list)]:
        depth += 1
        limits.check(what, depth, limits.DEPTH, "levels of nesting")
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
        return (converter or _tolerant()).structure(document, cls)
    except Exception as error:
        found = cattrs.transform_error(error, format_exception=_explain)
        more = f"; and {len(found) - _MOST_REPORTED} more" if len(found) > _MOST_REPORTED else ""
        message = f"{what} is not valid: {'; '.join(found[:_MOST_REPORTED])}{more}"
    # Not chained: cattrs's errors do not survive the pickling by which Dask sends one back.
    raise FailariumError(message, code=code)


def strict_converter(*, forbid_extra_keys: bool) -> cattrs.Converter:
    """A converter that, unlike the default one, never turns one JSON type into another."""
    converter = cattrs.Converter(forbid_extra_keys=forbid_extra_keys)

    def sequence(cls: Any) -> Callable[[Any, Any], Any]:
        as_list = _expecting(list, cols.list_structure_factory(cls, converter))
        return as_list if get_origin(cls) is list else lambda value, _: tuple(as_list(value, cls))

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
    converter.register_structure_hook_factory(
        cols.is_mapping, lambda cls: _expecting(dict, converter.gen_structure_mapping(cls))
    )
    converter.register_structure_hook_factory(
        attrs.has, lambda cls: _expecting(dict, _fields_in_place(converter, cls))
    )
    converter.register_structure_hook_func(_is_literal, _choice)
    converter.register_structure_hook_func(lambda c: c is Predicate, _expecting(dict, predicate))
    return converter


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
        return str(error)
    return format_exception(error, cls)
