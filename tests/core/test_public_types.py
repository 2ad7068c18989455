"""What someone who builds on the library needs of its types."""

import ast
import functools
import importlib
import inspect
import pickle
import typing
from collections import defaultdict

import pytest

import failarium as fa
from support.tools import REPOSITORY

MODULES = ("failarium", "failarium.sdk", "failarium.bundle", "failarium.testing")
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in map(importlib.import_module, MODULES)
    for name in module.__all__
}
CLASSES = {name: thing for name, thing in PUBLIC.items() if inspect.isclass(thing)}


def annotated(thing):
    """Yield `thing`, and each of its public methods and properties."""
    if inspect.isclass(thing) or inspect.isfunction(thing):
        yield thing
    for name in dir(thing) if inspect.isclass(thing) else ():
        member = getattr(thing, name, None)
        if isinstance(member, property):
            member = member.fget
        elif isinstance(member, functools.cached_property):
            member = member.func
        if (name == "__init__" or name[0] != "_") and inspect.isroutine(member):
            yield member


def classes_in(hint):
    for member in hint if isinstance(hint, list) else [hint]:
        origin = typing.get_origin(member) or member
        if inspect.isclass(origin) and origin.__module__.startswith("failarium"):
            yield origin
        for argument in typing.get_args(member):
            yield from classes_in(argument)


def test_every_type_in_a_public_signature_resolves_and_is_exported():
    hidden = defaultdict(list)
    for name, thing in PUBLIC.items():
        for member in annotated(thing):
            for label, hint in typing.get_type_hints(member).items():
                # A constructor repeats the fields, and has the private ones under public names.
                is_public = label[0] != "_" and member.__name__ != "__init__"
                for cls in classes_in(hint) if is_public else ():
                    if cls not in CLASSES.values():
                        hidden[cls.__qualname__].append(f"{name}: {label}")

    assert dict(hidden) == {}


@pytest.mark.parametrize("name", CLASSES)
def test_a_public_class_is_known_by_a_public_name(name):
    cls = CLASSES[name]

    assert PUBLIC[f"{cls.__module__}.{cls.__qualname__}"] is cls
    assert pickle.loads(pickle.dumps(cls)) is cls


def test_a_signature_lists_the_shared_options():
    assert {"isolate", "predicate", "jobs"} <= inspect.signature(fa.repeat).parameters.keys()


@pytest.mark.slow
@pytest.mark.parametrize("package", ["failarium", "plugins"])
def test_no_type_name_has_two_meanings(package):
    homes = defaultdict(list)
    for path in (REPOSITORY / package).rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            name = getattr(node, "name", "")
            if isinstance(node, ast.Assign) and "TypeVar" not in ast.unparse(node.value):
                name = ast.unparse(node.targets[0])
            name = name.lstrip("_")
            if name[:1].isupper() and not name.isupper():
                homes[name].append(path.name)

    assert {name: files for name, files in homes.items() if len(files) > 1} == {}
