"""Taking values apart and putting them together, by the kind of their class.

A tape may be a stranger's. So a class that it names is only ever looked for among those that the
program has loaded, and an instance is given its fields without running its constructor. That also
keeps a value as it was: a validator or a converter would change it a second time.
"""

import dataclasses
import datetime
import decimal
import sys
import types
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

UNSET, PRIVATE = "$unset", "$private"
"""Beside a Pydantic model's fields: those that were left to their defaults, and private values."""


class UnstorableError(Exception):
    """A value cannot be stored, or cannot be restored. The message says why."""


class TextForm(NamedTuple):
    """How the values of one class are written as text, and read from it."""

    write: Callable[[Any], str] = str
    read: Callable[[Any, str], Any] = lambda cls, text: cls(text)


def _write_datetime(value: datetime.datetime) -> str:
    zone = getattr(value.tzinfo, "key", None)
    return value.isoformat() + (f"[{zone}]" if zone else "")  # as in RFC 9557


def _read_datetime(_: type, text: str) -> datetime.datetime:
    from zoneinfo import ZoneInfo

    moment, _bracket, zone = text.removesuffix("]").partition("[")
    value = datetime.datetime.fromisoformat(moment)
    return value.astimezone(ZoneInfo(zone)) if zone else value


_MICROSECOND = datetime.timedelta(microseconds=1)
_ISO = TextForm(lambda value: value.isoformat(), lambda cls, text: cls.fromisoformat(text))
# In base64, a secret would be hidden from the redactor.
_BYTES = TextForm(
    lambda value: value.decode(errors="surrogateescape"),
    lambda cls, text: cls(text.encode(errors="surrogateescape")),
)
TEXT_FORMS: dict[type, TextForm] = {
    bytes: _BYTES,
    bytearray: _BYTES,
    complex: TextForm(),
    datetime.datetime: TextForm(_write_datetime, _read_datetime),
    datetime.date: _ISO,
    datetime.time: _ISO,
    datetime.timedelta: TextForm(
        lambda value: str(decimal.Decimal(f"{value // _MICROSECOND}e-6")),
        lambda _, text: int(decimal.Decimal(text).scaleb(6)) * _MICROSECOND,
    ),
    decimal.Decimal: TextForm(),
    uuid.UUID: TextForm(),
}
_MADE_FROM_TEXT = (
    ("pathlib", "PurePath"),
    ("fractions", "Fraction"),
    ("ipaddress", "_IPAddressBase"),
    ("pydantic", "_BaseUrl"),
    ("pydantic", "_BaseMultiHostUrl"),
    ("pydantic", "SecretStr"),  # Its text is a row of stars, and the secret is not stored.
)
"""Libraries' base classes whose instances are made from their own `str`."""


def text_form(cls: type) -> tuple[type, TextForm] | None:
    """The class that a value is restored as and its text form, if it is stored as text."""
    for base in cls.__mro__:
        if base in TEXT_FORMS:
            return base, TEXT_FORMS[base]
    for library, name in _MADE_FROM_TEXT:
        if any(_package(base) == library and base.__name__ == name for base in cls.__mro__):
            return next(base for base in cls.__mro__ if _package(base) == library), TextForm()
    return None


def _package(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def name_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def loaded(name: str, within: type = object) -> type | None:
    """The loaded subclass of `within` that has this name. Nothing is imported."""
    module, _, qualname = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # `getattr` makes lazy modules import.
    if isinstance(found, type) and issubclass(found, within):
        return found
    # It was defined in a function, or in a script, which is `__main__` in some runs only.
    alike = [cls for cls in _subclasses(within) if cls.__qualname__ == qualname]
    same = [cls for cls in alike if cls.__module__ == module]
    scripted = [cls for cls in alike if _is_script(module) or _is_script(cls.__module__)]
    return next(reversed(same or scripted), None)


def _is_script(module: str) -> bool:
    return module in ("__main__", "__mp_main__")


def _subclasses(root: type) -> Iterator[type]:
    queue, seen = [root], set[int]()
    for cls in queue:
        yield cls
        direct: list[type] = type.__subclasses__(cls)
        new = [each for each in direct if id(each) not in seen]
        seen.update(map(id, new))
        queue += new


def is_model(cls: type) -> bool:
    return hasattr(cls, "__pydantic_fields_set__") and hasattr(cls, "model_fields")


def declared_fields(cls: Any) -> list[str] | None:
    """The names of the fields of a class that is made to hold data, or None for any other."""
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    if hasattr(cls, "__attrs_attrs__"):
        return [field.name for field in cls.__attrs_attrs__]
    if is_model(cls):
        return list(cls.model_fields)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return list(cls._fields)
    return [] if cls is types.SimpleNamespace else None


def is_plain(cls: type) -> bool:
    """Whether all the state of an instance is in its `__dict__`, and dropping one does nothing."""
    if hasattr(cls, "__del__") or any(vars(base).get("__slots__") for base in cls.__mro__):
        return False
    with suppress(TypeError):  # This is how a class that is written in C refuses.
        return hasattr(object.__new__(cls), "__dict__")
    return False


def fields_of(value: Any) -> dict[str, Any]:
    """The declared fields of a value, and those that a model or a namespace was given besides."""
    cls = type(value)
    names = declared_fields(cls)
    if names is None or cls is types.SimpleNamespace:
        return dict(vars(value))
    if is_model(cls):  # `getattr` would warn of deprecated fields.
        held = vars(value)
        return {n: held[n] for n in names if n in held} | (value.__pydantic_extra__ or {})
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def build(cls: Any, members: dict[str, Any]) -> Any:
    """An instance with these members. A field that is missing gets its default, or else None."""
    declared = declared_fields(cls) or []
    fields = {n: members[n] if n in members else _default(cls, n) for n in declared}
    # No member may take the place of a method.
    more = {n: v for n, v in members.items() if n not in fields and n[:1] != "$"}
    more = {name: value for name, value in more.items() if not callable(getattr(cls, name, None))}
    if issubclass(cls, tuple):
        return tuple.__new__(cls, fields.values())
    if hasattr(cls, "__del__"):
        raise UnstorableError(f"{cls.__qualname__} has a finalizer")
    try:
        value = cls() if cls is types.SimpleNamespace else object.__new__(cls)
    except TypeError as error:
        raise UnstorableError(f"{cls.__qualname__} cannot be made from its fields") from error
    if is_model(cls):
        fields, more = _model_state(cls, fields, more, members), {}
    elif hasattr(cls, "_attrs_cached_hash"):
        fields["_attrs_cached_hash"] = None
    for name, member in fields.items():
        object.__setattr__(value, name, member)
    getattr(value, "__dict__", {}).update(more)
    return value


def _model_state(
    cls: Any, fields: dict[str, Any], extra: dict[str, Any], members: dict[str, Any]
) -> dict[str, Any]:
    """What `model_construct` would set. That runs hooks, and some SDKs make it convert values."""
    given = {name for name in [*fields, *extra] if name in members}
    state = {
        "__dict__": fields,
        "__pydantic_fields_set__": given.difference(str(members.get(UNSET, "")).split()),
    }
    if cls.__pydantic_root_model__:
        return state
    allows_extra = cls.model_config.get("extra") == "allow"
    return state | {
        "__pydantic_extra__": extra if allows_extra else None,
        "__pydantic_private__": members.get(PRIVATE),
    }


def _default(cls: Any, name: str) -> Any:
    with suppress(Exception):  # A factory may want the other fields.
        if is_model(cls):
            field: Any = cls.model_fields[name]
            return None if field.is_required() else field.get_default(call_default_factory=True)
        if dataclasses.is_dataclass(cls):
            field = cls.__dataclass_fields__[name]
            is_made = field.default is dataclasses.MISSING
            return field.default_factory() if is_made else field.default
        if issubclass(cls, tuple):
            return vars(cls)["_field_defaults"][name]
        default = getattr(cls.__attrs_attrs__, name).default
        if default is not sys.modules["attr"].NOTHING:
            return default.factory() if hasattr(default, "takes_self") else default
    return None
