"""A tool's result as JSON, and back again as it was.

The JSON is plain wherever the return annotation says how to read it: under `-> Order`, an order is
an object of its fields, and a `Decimal` field is a string. Storing asks, at each place, what
restoring would make of the plain form. Where that is another class, because the annotation is
missing, ambiguous or simply wrong, the class is named in a member `$type`.

Nothing is validated or converted, which is why cattrs and Pydantic are not asked to do this. A tool
that gives "1,299.00" under `-> float` is the very bug to replay, and a fault that turns a number
into a string must reach the program.

A tuple of fixed length is stored as an object, so that shrinking, which drops items from arrays,
never makes a row with too few columns.
"""

import ast
import enum
import inspect
import json
import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from failarium._tools import classes, hints
from failarium._tools.classes import UnstorableError
from failarium._tools.hints import Option

ReportGap = Callable[[str], NoReturn]
"""Makes the run inconclusive for want of something on the tape, and raises."""

TYPE, VALUE, _PAIRS, _FACTORY = "$type", "$value", "$pairs", "$factory"
_LONGEST_REPR = 1 << 16
_UNRECORDED = "unrecorded"
_OF_OBJECT = ("__eq__", "__str__")
"""A stand-in inherits these, which is right only if the real class did too."""
SCALARS = (type(None), bool, int, float, str)
ARRAYS = (list, tuple, set, frozenset, deque)
MAPPINGS = (dict, OrderedDict, defaultdict, Counter)
_KNOWN = {cls.__name__: cls for cls in (*SCALARS, *ARRAYS, *MAPPINGS, *classes.TEXT_FORMS)}
_FACTORIES = {cls.__name__: cls for cls in (list, set, dict, int, float, str)}


def store(value: Any, hint: Any = Any) -> Any:
    """Return `value` as JSON values, from which `Restorer` gives it back under the same hint."""
    allowed = hints.options(hint)
    cls = _restored_class(value)
    option = next((option for option in allowed if option.cls is cls), Option(cls))
    data = _plain(value, option, is_annotated=option in allowed)
    is_number_as_text = cls is float and isinstance(data, str)
    if _pick(data, allowed) == option and not is_number_as_text:
        return data
    name = cls.__name__ if _KNOWN.get(cls.__name__) is cls else classes.name_of(cls)
    is_object = isinstance(data, dict) and not isinstance(value, enum.Enum)
    return {TYPE: name, **data} if is_object else {TYPE: name, VALUE: data}


def store_if_possible(value: Any) -> Any:
    """For what comes along with a value, and may never be used: it, or else a stand-in."""
    with suppress(UnstorableError, RecursionError):
        return store(value)
    # A handler often wants only a response's status. Text might be a secret that nobody has seen.
    held = getattr(value, "__dict__", {})
    numbers = {name: each for name, each in held.items() if type(each) in (int, bool)}
    cls = type(value)
    stored: dict[str, Any] = {TYPE: _UNRECORDED, "class": cls.__qualname__, "numbers": numbers}
    stored["bases"] = " ".join(map(classes.name_of, cls.__mro__[:-1]))
    stored["defines"] = " ".join(n for n in _OF_OBJECT if getattr(cls, n) is not getattr(object, n))
    with suppress(Exception):  # An array has no truth value.
        stored["truth"] = bool(value)
    return stored


def _restored_class(value: Any) -> type:
    cls = type(value)
    if isinstance(value, enum.Enum):
        return cls
    if isinstance(value, SCALARS):
        return next(base for base in SCALARS if isinstance(value, base))
    text = classes.text_form(cls)
    return text[0] if text else cls


def _plain(value: Any, option: Option, *, is_annotated: bool) -> Any:
    cls = option.cls
    if cls in SCALARS:
        return scalar(value)
    if isinstance(value, enum.Enum):
        return store(value.value)
    if text := classes.text_form(cls):
        return text[1].write(value)
    if _is_array(option):
        items = [store(item, option.arg(0)) for item in value]
        return sorted(items, key=json.dumps) if cls in (set, frozenset) else items
    if cls is tuple:
        return {str(at): store(item, option.arg(at)) for at, item in enumerate(value)}
    if cls in MAPPINGS:
        return _plain_mapping(value, option)
    if _is_record(cls, is_annotated=is_annotated):
        return _plain_record(value)
    if inspect.isawaitable(value):
        raise UnstorableError(
            "it is an awaitable, whose work runs after the call; put @tool on the async def itself"
        )
    raise UnstorableError(
        f"a {cls.__module__}.{cls.__qualname__} cannot be stored; return plain data or a dataclass"
    )


def scalar(value: Any) -> Any:
    """A number, a string, a bool or None, of its base class. JSON has no NaN, so that is text."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else repr(float(value))
    if isinstance(value, str):
        return str.__str__(value)
    return value if value is None or isinstance(value, bool) else int(value)


def _plain_mapping(value: Any, option: Option) -> dict[str, Any]:
    if all(type(key) is str and key not in (TYPE, VALUE, _PAIRS, _FACTORY) for key in value):
        data = {key: store(item, _member_hint(option, key)) for key, item in value.items()}
    else:
        pairs = [
            {"key": store(key, option.arg(0)), "value": store(item, option.arg(1))}
            for key, item in value.items()
        ]
        data = {_PAIRS: pairs}
    factory = getattr(value, "default_factory", None)
    if factory is None:
        return data
    if factory not in _FACTORIES.values():
        raise UnstorableError("a defaultdict's own factory cannot be stored; return a dict")
    return {**data, _FACTORY: factory.__name__}


def _plain_record(value: Any) -> dict[str, Any]:
    cls: Any = type(value)
    fields, annotations = classes.fields_of(value), hints.of_class(cls)
    data = {name: store(member, annotations.get(name, Any)) for name, member in fields.items()}
    if not classes.is_model(cls):
        held = getattr(value, "__dict__", {})  # such as what `__post_init__` worked out
        return data | {name: store_if_possible(held[name]) for name in held if name not in data}
    if unset := [name for name in fields if name not in value.model_fields_set]:
        data[classes.UNSET] = " ".join(unset)
    if (private := value.__pydantic_private__) is not None:
        data[classes.PRIVATE] = {name: store_if_possible(each) for name, each in private.items()}
    return data


def _is_array(option: Option) -> bool:
    return option.arg(1) is ... if option.cls is tuple else option.cls in ARRAYS


def _is_record(cls: type, *, is_annotated: bool) -> bool:
    """An ordinary class may stand for a connection as well as for data, so it must be asked for."""
    if hasattr(cls, "_sa_class_manager"):  # SQLAlchemy's rows do not work without its own state.
        return False
    if classes.declared_fields(cls) is not None:
        return not hasattr(cls, "__del__")
    return is_annotated and classes.is_plain(cls)


def _member_hint(option: Option, name: str) -> Any:
    if option.cls in MAPPINGS and not option.typed_dict:
        return option.arg(1)
    return hints.of_class(option.typed_dict or option.cls).get(name, Any)


def _pick(data: Any, allowed: list[Option]) -> Option:
    """What JSON that names no class is restored as."""
    if isinstance(data, list):
        return next(filter(_is_array, allowed), Option(list))
    if isinstance(data, dict):
        objects = [option for option in allowed if _is_object(option)]
        return min(objects, key=lambda option: _strangers(data, option), default=Option(dict))
    native = Option(type(data))
    if native in allowed:
        return native
    for option in allowed:
        is_text = isinstance(data, str) and classes.text_form(option.cls)
        if is_text or issubclass(option.cls, enum.Enum):
            return option
    return native


def _is_object(option: Option) -> bool:
    cls = option.cls
    if cls is tuple or cls in MAPPINGS:
        return not _is_array(option)
    is_other = cls in _KNOWN.values() or issubclass(cls, enum.Enum) or classes.text_form(cls)
    return not is_other and _is_record(cls, is_annotated=True)


def _strangers(data: dict[str, Any], option: Option) -> int:
    """How many members of an object the option's class does not declare."""
    declared = classes.declared_fields(option.cls)
    return 0 if declared is None else len(data.keys() - declared)


def from_text(data: Any, text: str, hint: Any) -> Any:
    """What a function gave that a trace shows as `text`, whose value as JSON is `data`."""
    allowed = {option.cls for option in hints.options(hint)}
    if str in allowed:
        return data if isinstance(data, str) or type(data) in allowed else text
    if isinstance(data, str) and hint is not Any and len(data) < _LONGEST_REPR:
        return _or_else(ast.literal_eval, data)  # Many frameworks tell the model a repr.
    return data


class Restorer:
    """Restores the values of one reply."""

    def __init__(self, lacking: ReportGap) -> None:
        self._lacking = lacking
        self._classes: dict[str, type | None] = {}

    def restore(self, data: Any, hint: Any = Any) -> Any:
        """Return the value that `data` stands for. What does not fit the hint stays as JSON."""
        allowed = hints.options(hint)
        if not (isinstance(data, dict) and isinstance(data.get(TYPE), str)):
            return self._as(_pick(data, allowed), data)
        if data[TYPE] == _UNRECORDED:
            return _Unrecorded(data, self._lacking)
        members = {name: member for name, member in data.items() if name != TYPE}
        return self._as(self._named(data[TYPE], allowed), members.get(VALUE, members))

    def _named(self, name: str, allowed: list[Option]) -> Option:
        known = _KNOWN.get(name)
        alike = [o for o in allowed if o.cls.__qualname__ == name.partition(":")[2]]
        same = [o for o in allowed if o.cls is known or classes.name_of(o.cls) == name]
        if same or known:
            return same[0] if same else Option(_KNOWN[name])
        if name not in self._classes:
            self._classes[name] = classes.loaded(name)
        cls = self._classes[name]
        if cls is None and alike:  # It has moved to another module.
            return alike[0]
        if cls is None:
            raise UnstorableError(f"the class {name} is not loaded; import it outside the tool")
        is_data = issubclass(cls, enum.Enum) or _is_record(cls, is_annotated=False)
        if not (is_data or classes.text_form(cls)):
            raise UnstorableError(f"{name} is no class of data")
        return Option(cls)

    def _as(self, option: Option, data: Any) -> Any:
        cls, text = option.cls, classes.text_form(option.cls)
        if issubclass(cls, enum.Enum):
            return _or_else(cls, self.restore(data))
        if isinstance(data, str) and text:
            return _or_else(lambda written: text[1].read(text[0], written), data)
        if isinstance(data, list):
            items = [self.restore(item, option.arg(0)) for item in data]
            return _or_else(cls, items) if cls in ARRAYS else items
        if not isinstance(data, dict):
            return _or_else(float, data) if cls is float and isinstance(data, str) else data
        if cls is tuple:
            return self._tuple(option, data)
        if cls in MAPPINGS or not _is_object(option):
            return self._mapping(option if cls in MAPPINGS else Option(dict), data)
        return classes.build(cls, self._members(option, data))

    def _tuple(self, option: Option, data: dict[str, Any]) -> tuple[Any, ...]:
        """A column that a fault took away is None, so that the others keep their places."""
        length = max(len(option.args), len(data))
        while str(length) in data:
            length += 1
        return tuple(self.restore(data.get(str(at)), option.arg(at)) for at in range(length))

    def _members(self, option: Option, data: dict[str, Any]) -> dict[str, Any]:
        return {name: self.restore(each, _member_hint(option, name)) for name, each in data.items()}

    def _mapping(self, option: Option, data: dict[str, Any]) -> Any:
        value: Any = option.cls()
        if option.cls is defaultdict:
            value.default_factory = _FACTORIES.get(str(data.get(_FACTORY)))
        named = {name: each for name, each in data.items() if name not in (_PAIRS, _FACTORY)}
        pairs = list(self._members(option, named).items())
        try:
            for pair in data.get(_PAIRS, ()):
                key = self.restore(pair["key"], option.arg(0))
                pairs.append((key, self.restore(pair.get("value"), option.arg(1))))
            for key, item in pairs:
                value[key] = item
        except (TypeError, KeyError) as error:
            raise UnstorableError("a mapping's keys are damaged") from error
        return value


def _or_else(convert: Callable[[Any], Any], data: Any) -> Any:
    """`data` converted, or as it is if a fault or the redactor has made that impossible."""
    try:
        return convert(data)
    except Exception:
        return data


class _Unrecorded:
    """Stands where an object could not be stored. A run that uses it is no fair replay."""

    def __init__(self, stored: dict[str, Any], lacking: ReportGap) -> None:
        numbers = stored.get("numbers")
        vars(self).update(numbers if isinstance(numbers, dict) else {})
        self.__name, self.__stored, self.__lacking = str(stored.get("class")), stored, lacking

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` asks for: the real class, or else its nearest base that is loaded."""
        bases = map(classes.loaded, str(self.__stored.get("bases", "")).split())
        return next(filter(None, bases), _Unrecorded)

    def __bool__(self) -> bool:
        return bool(self.__stored["truth"] if "truth" in self.__stored else self.__use())

    def __eq__(self, other: object) -> bool:
        is_unknown = other is not self and other is not None and self.__defines("__eq__")
        return self.__use() if is_unknown else other is self

    __hash__ = object.__hash__

    def __str__(self) -> str:
        return self.__use() if self.__defines("__str__") else repr(self)

    def __repr__(self) -> str:
        return f"<unrecorded {self.__name}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Copying and printing probe for such names.
            raise AttributeError(name)
        self.__lacking(f"{self.__name}.{name}, which a tool gave and which could not be stored")

    def __defines(self, method: str) -> bool:
        return method in str(self.__stored.get("defines"))

    def __use(self, *_: object, **__: object) -> NoReturn:
        self.__lacking(f"a {self.__name}, which a tool gave and which could not be stored")

    # Python looks these up on the class, and would raise a TypeError that the real run never saw.
    __getitem__ = __iter__ = __next__ = __len__ = __call__ = __enter__ = __exit__ = __use
    __lt__ = __le__ = __gt__ = __ge__ = __index__ = __float__ = __add__ = __sub__ = __use
