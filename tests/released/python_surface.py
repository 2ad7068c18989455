"""The Python surface: every public name, and all that a program can reach from one.

A class that is not exported has no name that a program could use. Its members are therefore listed
under each route that reaches it, such as `failarium.Bisection.probes.commit.hash`, and it is free
to move or be renamed. A route ends at an exported class, with a trait such as `is failarium.Case`.

A class may be exported later. To compare it with an older release, the walk takes that release's
surface, and goes on along every route that the release has.
"""

import dis
import enum
import functools
import importlib
import inspect
import typing
from collections import defaultdict

from released import hints

MODULES = ("failarium", "failarium.sdk", "failarium.bundle", "failarium.testing")

# The special methods that a program uses through syntax.
_OPERATORS = {
    f"__{name}__"
    for name in (
        *("call", "and", "rand", "or", "ror", "invert"),
        *("len", "iter", "getitem", "contains"),
        *("enter", "exit", "aenter", "aexit"),
    )
}
_Parameter = inspect.Parameter


def python_surface(released=()):
    exported = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            exported[f"{module.__name__}.{name}"] = getattr(module, name)
    walk = Walk(exported, released)
    for route, thing in exported.items():
        walk.add_exported(route, thing)
    # Callers compare the codes, so each must stay even if the argument comes to accept any text.
    codes = hints.type_hints(exported["failarium.FailariumError"].__init__)["code"]
    return {**walk.surface, **{f"error code {code}": set() for code in typing.get_args(codes)}}


class Walk:
    """Collects a surface by following members and type hints."""

    def __init__(self, exported=None, released=()):
        self.surface = defaultdict(set)
        self._released = released
        self._released_owners = {name.rpartition(".")[0] for name in released}
        self._class_names = defaultdict(set)
        for route, thing in (exported or {}).items():
            if inspect.isclass(thing):
                self._class_names[thing].add(route)

    def add_exported(self, route, thing):
        if inspect.isclass(thing):
            self._add_class(route, thing)
        elif inspect.isroutine(thing):
            self._add_function(route, thing, parents=())
        else:
            self.surface[route] = set()

    def add_constructor(self, route, cls):
        self.surface[route].add("class")
        if inspect.isfunction(cls.__init__):
            self._add_parameters(route, cls.__init__, parents=(cls,), skip=1)
        elif issubclass(cls, tuple):
            self._add_parameters(route, cls.__new__, parents=(cls,), skip=1)

    def _add_class(self, route, cls):
        self._add_members(route, cls, parents=(cls,))
        for base in cls.__mro__[1:]:
            # A program catches or filters by these bases.
            if base in (Exception, UserWarning):
                self.surface[route].add(f"is {base.__name__}")
            self.surface[route].update(f"is {name}" for name in self._class_names[base])
        if typing.Protocol in cls.__bases__:
            self.surface[route].add("protocol")
            for name in _member_names(cls):
                self.surface[f"{route}.{name}"].add("required")
        elif issubclass(cls, enum.Enum):
            self.surface[route].add("enum")
        else:
            self.add_constructor(route, cls)

    def _add_members(self, route, cls, parents):
        fields = hints.type_hints(cls)
        for name in _member_names(cls):
            member = inspect.getattr_static(cls, name, None)
            inner = f"{route}.{name}"
            if issubclass(cls, enum.Enum) and name in cls.__members__:
                self.surface[inner].add(f"equals {cls[name].value!r}")
            elif isinstance(member, staticmethod | classmethod):
                self.surface[inner].add("static")
                self._add_function(inner, getattr(cls, name), parents)
            elif name in _OPERATORS - {"__call__"}:
                self.surface[inner].add("callable")  # Syntax passes the arguments.
            elif inspect.isroutine(member) and callable(member):
                self._add_function(inner, member, parents, skip=1)
            else:
                self.surface[inner].add("attribute")
                self._follow(inner, _attribute_hint(member, fields.get(name)), parents)

    def _add_function(self, route, function, parents, skip=0):
        self.surface[route].add("callable")
        # The standard library's signatures, such as that of `Mapping.get`, are not ours to keep.
        if getattr(function, "__module__", None) and hints.is_ours(function):
            self._add_parameters(route, function, parents, skip)
            self._follow(f"{route}()", hints.type_hints(function).get("return"), parents)

    def _add_parameters(self, route, function, parents, skip):
        annotations = hints.type_hints(function)
        keys = list(hints.unpacked_keys(annotations.values()))
        for name, hint, required in keys:
            self._add_parameter(f"{route}({name})", {"keyword"}, hint, required, parents)
        parameters = list(inspect.signature(function).parameters.values())[skip:]
        for position, parameter in enumerate(parameters):
            # A bare **kwargs promises no name, and `__signature__` may repeat the keys above.
            is_key = any(parameter.name == name for name, _, _ in keys)
            if parameter.kind is _Parameter.VAR_KEYWORD or is_key:
                continue
            name, traits = self._name_and_kind(route, position, parameter)
            hint = annotations.get(parameter.name, typing.Any)
            is_variadic = parameter.kind is _Parameter.VAR_POSITIONAL
            required = parameter.default is _Parameter.empty and not is_variadic
            self._add_parameter(name, traits, hint, required, parents)

    def _name_and_kind(self, route, position, parameter):
        by_name = f"{route}({parameter.name})"
        by_position = f"{route}({position})"
        if parameter.kind is _Parameter.KEYWORD_ONLY:
            return by_name, {"keyword"}
        if parameter.kind is _Parameter.VAR_POSITIONAL:
            return f"{route}(*)", {f"position {position}"}
        # No caller spells the name of such a parameter, so it may change.
        is_unnamed = parameter.kind is _Parameter.POSITIONAL_ONLY or parameter.name[0] == "_"
        if is_unnamed or by_position in self._released:
            return by_position, set()
        return by_name, {"keyword", f"position {position}"}

    def _add_parameter(self, route, traits, hint, required, parents):
        self.surface[route] |= traits | hints.accepted(hint)
        if required:
            self.surface[route].add("required")
        for argument in hints.callback_arguments(hint):
            self._follow(route, argument, parents)

    def _follow(self, route, hint, parents):
        """Add what a program can do with a value of type `hint` that it gets at `route`."""
        for cls in hints.classes_in(hint):
            for base in cls.__mro__:
                self.surface[route].update(f"is {name}" for name in self._class_names[base])
            is_listed = self._class_names[cls] or cls in parents
            if not is_listed or route in self._released_owners:
                self._add_members(route, cls, (*parents, cls))


def _member_names(cls):
    names = set(hints.type_hints(cls))
    if typing.is_typeddict(cls):
        return names
    for base in cls.__mro__:
        # Other bases, such as Enum, have members that come and go with the version of Python.
        if hints.is_ours(base) or base.__module__ == "collections.abc":
            names.update(vars(base))
            names.update(_assigned_names(vars(base).get("__init__")))
    if issubclass(cls, enum.Enum):
        names.update(cls.__members__)
    return {name for name in names if not name.startswith("_") or name in _OPERATORS}


def _assigned_names(constructor):
    """Return the attributes that a constructor sets, which a plain class declares nowhere else."""
    if not inspect.isfunction(constructor) or not hints.is_ours(constructor):
        return []
    instructions = dis.get_instructions(constructor)
    return [each.argval for each in instructions if each.opname == "STORE_ATTR"]


def _attribute_hint(member, declared):
    if isinstance(member, property):
        return hints.type_hints(member.fget).get("return")
    if isinstance(member, functools.cached_property):
        return hints.type_hints(member.func).get("return")
    return declared
