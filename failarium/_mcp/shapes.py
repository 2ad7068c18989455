"""The schema of a result's plain form, and that form cut to what a model can take in."""

import operator
import os
from collections.abc import Mapping
from functools import cache, reduce
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

import attrs
from pydantic import BaseModel, Field, create_model
from pydantic.json_schema import GenerateJsonSchema

from failarium._util.stats import Rate
from failarium._util.to_json import member_types

MOST_ITEMS = 100
_MOST_CHARACTERS = 20_000


class Untitled(GenerateJsonSchema):
    """Leaves out the titles that only repeat a field's name."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def schema(cls: type) -> dict[str, Any]:
    """The JSON Schema of what `bounded` makes of the plain form of a `cls`."""
    model = create_model(cls.__name__, __base__=_model(cls), omitted=(dict[str, int], ...))
    return model.model_json_schema(schema_generator=Untitled)


def bounded(data: dict[str, Any]) -> dict[str, Any]:
    """`data` with long lists and texts cut. `omitted` says how much went, and from where."""
    omitted: dict[str, int] = {}

    def cut(value: Any, path: str) -> Any:
        if isinstance(value, dict):
            return {name: cut(item, f"{path}.{name}") for name, item in value.items()}
        if not isinstance(value, list | str):
            return value
        most = MOST_ITEMS if isinstance(value, list) else _MOST_CHARACTERS
        if len(value) > most:
            omitted[path[1:]] = len(value) - most
        if isinstance(value, str):
            return value[:most].encode(errors="backslashreplace").decode()
        return [cut(item, f"{path}[{at}]") for at, item in enumerate(value[:most])]

    return {**cut(data, ""), "omitted": omitted}


@cache
def _model(cls: type) -> type[BaseModel]:
    hints = dict(member_types(cls)) if attrs.has(cls) else get_type_hints(cls)
    if cls is Rate:
        hints["estimate"] = float | None  # JSON has no NaN
    # By alias, since a result may have a member whose name pydantic keeps for itself.
    fields: dict[str, Any] = {
        f"field_{at}": (_shape(hint), Field(alias=name))
        for at, (name, hint) in enumerate(hints.items())
    }
    model: type[BaseModel] = create_model(cls.__name__, **fields)
    return model


def _shape(hint: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return reduce(operator.or_, map(_shape, arguments))
    if origin is Literal:
        return hint
    if origin is not None:
        item = _shape(arguments[-1] if issubclass(origin, Mapping) else arguments[0])
        return dict[str, item] if issubclass(origin, Mapping) else list[item]  # type: ignore[valid-type]
    if attrs.has(hint) or is_typeddict(hint):
        return _model(hint)
    return str if isinstance(hint, type) and issubclass(hint, os.PathLike) else hint
