"""Tools that run in the program, known only from a model's call and the result sent back."""

import json
import re
from collections.abc import Iterable

from failarium._model.calls import Call
from failarium._model.faults import Select
from failarium._model.rules import Effect
from failarium._traffic.faults.selectors import Facts
from failarium._traffic.tool_calls import is_name_for

KIND = "local_tool"
"""The `kind` of such a call in the ledger."""

_DONE_BEFORE = re.compile(r"(?i)(?<![a-z])(?:already|duplicate)(?!\w*\W{1,6}(?:false|null|none))")


def served_names(seen: Iterable[Facts], effects: Iterable[Effect]) -> set[str]:
    """The names under which calls are counted on the wire."""
    names = {effect.name for effect in effects if effect.select.path_regex}
    for facts in seen:
        names.update(filter(None, [facts.tool]))
        names.update(str(tool.get("name")) for tool in facts.listed_tools)
    return names


def is_local(call: Call, served: Iterable[str]) -> bool:
    """Whether a call that sent nothing was carried out by the program itself.

    If a server has the tool, the program held the call back or sent it with other arguments.
    What it told the model is then no sign of a commit.
    """
    return not any(is_name_for(call.tool, name) for name in served)


def commits(call: Call, effect: Effect) -> bool:
    """Whether a local call is one of this effect. Any field but `tool` describes a request."""
    return effect.select == Select(tool=call.tool)


def says_done_before(call: Call) -> bool:
    """Whether the result reads like "already refunded", as from a tool that guards itself."""
    return _DONE_BEFORE.search(json.dumps(call.result, default=repr)) is not None
