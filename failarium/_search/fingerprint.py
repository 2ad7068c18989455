"""Telling whether a predicate is the one that an earlier process ran."""

import contextlib
import enum
import functools
import hashlib
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from types import BuiltinMethodType, CodeType, FunctionType, MethodType
from typing import Any

import attrs

_PLAIN = (str, bytes, int, float, complex, type(None), PurePath, enum.Enum, range)
_DEPTH = 12


def fingerprint(subject: object) -> dict[str, str]:
    """A hash of each thing that decides what `subject` does, by the name that leads to it.

    That is its code, and the arguments, variables, attributes and functions that the code uses.
    A library's functions and objects count by their names alone.
    """
    return dict(_traits(subject, "", _DEPTH, {}))


def _traits(item: Any, name: str, depth: int, seen: dict[int, object]) -> Iterator[tuple[str, str]]:
    summary = _summary(item, depth, seen).encode(errors="backslashreplace")
    yield name, hashlib.sha256(summary).hexdigest()[:16]
    if depth and id(item) not in seen and (members := _members(item)):
        seen[id(item)] = item  # Held, so that no other object gets its id.
        for label, member in members:
            yield from _traits(member, f"{name}.{label}", depth - 1, seen)


def _summary(item: Any, depth: int, seen: dict[int, object]) -> str:
    """What `item` is, leaving out its named members."""
    if isinstance(item, _PLAIN):
        return repr(item)
    if isinstance(item, re.Pattern):
        return repr((item.pattern, item.flags))
    if isinstance(item, CodeType):
        return repr((item.co_code, item.co_names, _summary(item.co_consts, depth, seen)))
    if isinstance(item, list | tuple | set | frozenset | dict) and depth:
        entries = list(item.items() if isinstance(item, dict) else item)
        texts = [repr(list(_traits(entry, "", depth - 1, seen))) for entry in entries]
        return "".join(sorted(texts) if isinstance(item, set | frozenset) else texts)
    return str(getattr(item, "__qualname__", type(item).__qualname__))


def _members(item: Any) -> list[tuple[str, Any]]:
    if isinstance(item, functools.partial):
        return [("func", item.func), ("args", item.args), *item.keywords.items()]
    if isinstance(item, MethodType):
        return [("self", item.__self__), ("func", item.__func__)]
    if isinstance(item, BuiltinMethodType):
        return [("self", item.__self__)]
    if isinstance(item, FunctionType):
        return list(_variables(item).items())
    kind = type(item)
    members = {"wrapped": item.__wrapped__} if hasattr(kind, "cache_info") else {}
    if attrs.has(kind):
        members = {
            field.name: getattr(item, field.name) for field in attrs.fields(kind) if field.eq
        }
    elif not isinstance(item, type) and not _is_library(kind):
        members = dict(getattr(item, "__dict__", {}))
    if not _is_library(kind):
        members |= {name: f for name, f in vars(kind).items() if isinstance(f, FunctionType)}
    return list(members.items())


def _variables(function: FunctionType) -> Mapping[str, Any]:
    code = function.__code__
    found = {"code": code, "defaults": (function.__defaults__, function.__kwdefaults__)}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            found[f"<{name}>"] = cell.cell_contents
    if not _is_library(function):
        found |= {f"<{n}>": function.__globals__[n] for n in _names(code) & {*function.__globals__}}
    return dict(sorted(found.items()))


def _names(code: CodeType) -> set[str]:
    inner = (_names(const) for const in code.co_consts if isinstance(const, CodeType))
    return set(code.co_names).union(*inner)


def _is_library(item: type | FunctionType) -> bool:
    package = (item.__module__ or "").partition(".")[0]
    if package in sys.stdlib_module_names or package in ("failarium", "failarium_plugins"):
        return True
    return "site-packages" in (getattr(sys.modules.get(package), "__file__", None) or "")
