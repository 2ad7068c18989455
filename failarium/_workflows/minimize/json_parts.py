"""Cautious reducers for what tools are given and what they give back."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from failarium import sdk
from failarium._util import json_tree
from failarium._workflows.minimize import commands


class _ParsedJson:
    def parse(self, data: bytes) -> Any:
        return sdk.load_json(data)

    def dump(self, value: Any) -> bytes:
        return sdk.dump_json(value)


class ResultItems(_ParsedJson):
    """Drops items from a result's outermost lists, and changes nothing in those that stay.

    Lists of one length lose the same items. A result often says a thing twice, as MCP does in text
    and in structured content, and the copies must go on agreeing. No list is emptied: "nothing
    found" is another answer, on which a true fix may rightly fail.
    """

    def moves(self, value: Any) -> Iterator[sdk.Move[Any]]:
        for length in sorted(set(_lengths(value)), reverse=True):
            yield sdk.drop(range(length), partial(_keeping, value, length), name="items")


def _lengths(value: Any) -> Iterator[int]:
    if isinstance(value, str):
        yield from _lengths(json_tree.inside(value))
    elif isinstance(value, list) and len(value) > 1:
        yield len(value)
    elif isinstance(value, list):
        yield from _lengths(next(iter(value), None))
    elif isinstance(value, dict):
        for name, member in value.items():
            if not _is_argv(name, member):
                yield from _lengths(member)


def _keeping(value: Any, length: int, kept: list[int]) -> Any:
    if isinstance(value, str) and length in _lengths(value):
        return sdk.dump_json(_keeping(json_tree.inside(value), length, kept)).decode()
    if isinstance(value, list) and len(value) == length:
        return [value[at] for at in kept or [0]]
    if isinstance(value, list) and len(value) == 1:
        return [_keeping(value[0], length, kept)]
    if isinstance(value, dict):
        return {
            name: member if _is_argv(name, member) else _keeping(member, length, kept)
            for name, member in value.items()
        }
    return value


def _is_argv(name: str, value: Any) -> bool:
    if not (isinstance(value, list) and all(isinstance(word, str) for word in value)):
        return False
    return commands.holds_a_command({name: " ".join(value)})


class HarmlessArguments(_ParsedJson):
    """Drops and cuts prose, for a tool that will really run on the rest.

    Any other argument stays, since it may be `dry_run`, or a limit on what is deleted.
    """

    def moves(self, value: dict[str, Any]) -> Iterator[sdk.Move[Any]]:
        plain = {name: v for name, v in value.items() if not commands.may_act(name, v)}
        remarks = [name for name, v in plain.items() if _is_remark(name, v)]

        def keeping(kept: list[str]) -> dict[str, Any]:
            return {name: v for name, v in value.items() if name in kept or name not in remarks}

        yield sdk.drop(remarks, keeping, name="members")
        for path, inner in json_tree.walk(plain):
            if isinstance(inner, str) and commands.is_prose(inner):
                yield sdk.part(inner, partial(json_tree.put, value, path), reducer="text")


def _is_remark(name: str, value: Any) -> bool:
    is_named = name.lower() in (
        "comment",
        "description",
        "memo",
        "message",
        "note",
        "reason",
        "why",
    )
    return isinstance(value, str) and (is_named or " " in value or not value)
