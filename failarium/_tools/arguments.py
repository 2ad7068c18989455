"""A call's arguments as JSON. They are only ever compared, so no class is named or restored."""

import enum
import inspect
import json
import re
import typing
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from failarium._tools import classes, hints, values

_INJECTED = re.compile(
    r"(?:Run|Tool)?Context(?:Wrapper)?|(?:Tool)?Runtime|RunnableConfig|Injected\w+"
    r"|(?:Async)?CallbackManager\w*"
)
"""What Pydantic AI, OpenAI Agents, LangChain, LlamaIndex and MCP servers call the objects that they
pass to a tool. Those hold ids, usage and the history, so they differ between any two runs."""
_INJECTED_BY_AGNO = ("Agent", "Team")
"""Elsewhere, a class of such a name may well be data."""
_IDENTIFYING = re.compile(
    r"(?!_|(?:session|run|request|trace|span|thread|conversation|correlation)_id$)"
    r"(?:\w+_)?(?:id|pk|name|number|sku|email)"
)
"""Public attributes that say which thing an object is. Others, such as a counter, may be changed by
a tool's body, and a run's own ids are new each time. With those, a replay would miss."""
_RANDOM = re.compile(r"[0-9a-f]{8}-?[0-9a-f]{4}-?[0-9a-f]{4}")
_DEEPEST = 50
_LONGEST_INTEGER = 2000
"""In bits. Python may refuse to write a number of more than 640 digits."""


class Parameters:
    """Gives names to the arguments of one function."""

    def __init__(self, function: Any) -> None:
        declared: list[inspect.Parameter] = []
        with suppress(ValueError, TypeError):  # Many a builtin has no signature.
            declared = list(inspect.signature(function).parameters.values())
        self._positional = [p.name for p in declared if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._rest = next((p.name for p in declared if p.kind is p.VAR_POSITIONAL), "args")
        self._home = str(getattr(function, "__module__", "")).partition(".")[0]
        annotations = hints.of_function(function).items()
        self._left_out = {name for name, hint in annotations if self._is_injected_hint(hint)}
        self._left_out.update({"cls"}.intersection(self._positional[:1]))

    def describe(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments by name. It takes a call that does not fit, whose error is recorded too."""
        named = dict(zip(self._positional, args, strict=False))
        if len(args) > len(named):
            named[self._rest] = args[len(named) :]
        named.update(kwargs)
        if self._positional[:1] == ["self"]:
            # A client or a toolkit often gives itself a UUID, which is another in each run.
            identity = _identity(named.pop("self", None))
            stable = {n: value for n, value in identity.items() if not _RANDOM.search(str(value))}
            named |= {"self": stable} if stable else {}
        return {
            name: _plain(value, ())
            for name, value in named.items()
            if name not in self._left_out and not self._is_injected(type(value))
        }

    def _is_injected_hint(self, hint: Any) -> bool:
        if isinstance(hint, str):  # It names something that only a type checker imports.
            return not {"RunnableConfig", "InjectedState"}.isdisjoint(re.findall(r"\w+", hint))
        is_annotated = typing.get_origin(hint) is typing.Annotated
        marks = [m if isinstance(m, type) else type(m) for m in typing.get_args(hint)[1:]]
        allowed = [option.typed_dict or option.cls for option in hints.options(hint)]
        return any(map(self._is_injected, allowed + marks * is_annotated))

    def _is_injected(self, cls: type) -> bool:
        """A class of the program's own may have such a name, and still be an ordinary argument."""
        for base in cls.__mro__:
            package = base.__module__.partition(".")[0]
            if package == "agno" and base.__name__ in _INJECTED_BY_AGNO:
                return True
            if package != self._home and _INJECTED.fullmatch(base.__name__):
                return True
        return False


def _identity(value: Any) -> dict[str, Any]:
    """What tells an object from others of its class. No property is run for this."""
    slots = [n for n in getattr(type(value), "__slots__", ()) if _IDENTIFYING.fullmatch(n)]
    held = {name: getattr(value, name, None) for name in slots} | dict(
        getattr(value, "__dict__", {})
    )
    return {
        name: each
        for name, each in held.items()
        if _IDENTIFYING.fullmatch(name) and isinstance(each, str | int | uuid.UUID)
    }


def _plain(value: Any, above: tuple[int, ...]) -> Any:
    """`value` as JSON, with the name of its class in place of anything that is not data."""
    if id(value) not in above and len(above) < _DEEPEST:
        with suppress(Exception):
            return _data(value, (*above, id(value)))
    return f"<{type(value).__name__}>"


def _data(value: Any, above: tuple[int, ...]) -> Any:
    if isinstance(value, enum.Enum):
        return _plain(value.value, above)
    if isinstance(value, int) and value.bit_length() > _LONGEST_INTEGER:
        return hex(value)
    if isinstance(value, values.SCALARS):
        return values.scalar(value)
    if text := classes.text_form(type(value)):
        return text[1].write(value)
    if isinstance(value, dict):
        return {str(_plain(key, above)): _plain(item, above) for key, item in value.items()}
    if isinstance(value, values.ARRAYS):
        items = [_plain(item, above) for item in value]
        return sorted(items, key=json.dumps) if isinstance(value, set | frozenset) else items
    is_record = classes.declared_fields(type(value)) is not None
    members = classes.fields_of(value) if is_record else _identity(value)
    if not (is_record or members):
        raise classes.UnstorableError
    return {name: _plain(member, above) for name, member in members.items()}
