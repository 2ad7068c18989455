"""From a fault's mutations to the plugins that carry them out."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import attrs

from failarium._model import decode
from failarium._model.faults import Fault, Mutation, snake_name
from failarium._model.tape import Response
from failarium._util import limits
from failarium._util.errors import FailariumError
from failarium._util.plugins import FAULTS
from failarium.sdk._faults import Delivery, FaultAction, Target


def build(mutation: Mutation) -> FaultAction:
    """The action that a mutation names, with its options strictly decoded."""
    action: FaultAction = mutation.action or _installed(mutation.operation, mutation.options)
    return action


@lru_cache(maxsize=1024)
def _installed(name: str, options: str) -> Any:
    what, converter, cls = f"the action {name!r}", decode.strict(), _action_class(name)
    if not (isinstance(cls, type) and attrs.has(cls)):
        raise FailariumError(f"{what} must be an attrs class", code="plugin_error")
    document = json.loads(options)
    return decode.decode(document, cls, what=what, code="validation_error", converter=converter)


def _action_class(name: str) -> Any:
    """Version 0.1 stored an action under its class's name, even if its entry point had another."""
    classes = (cls for cls in FAULTS.working().values() if isinstance(cls, type))
    by_class = {snake_name(cls): cls for cls in classes}
    return (by_class | dict(FAULTS.working())).get(name) or FAULTS.get(name)


def carry_out(fault: Fault, so_far: Delivery, target: Target) -> Delivery | None:
    """`so_far` after all of the fault's actions, or None if any finds nothing to act on."""
    for step in fault._steps():
        new = apply(build(step), so_far.response, target)
        if new is None:
            return None
        so_far = Delivery(
            new.response,
            delay=min(so_far.delay + new.delay, limits.DELAY_SECONDS),
            ending=so_far.ending if new.ending == "complete" else new.ending,
            committed=so_far.committed and new.committed,
        )
    return so_far


def apply(action: FaultAction, response: Response, target: Target) -> Delivery | None:
    name = type(action).__name__
    try:
        delivery = action.apply(response, target)
    except FailariumError:
        raise
    except Exception as error:
        raise FailariumError(f"the action {name} failed: {error!r}", code="plugin_error") from error
    if not isinstance(delivery, Delivery | None):
        message = f"the action {name} gave a {type(delivery).__name__}, not a Delivery or None"
        raise FailariumError(message, code="plugin_error")
    return delivery


def check(faults: Sequence[Fault]) -> None:
    """Refuse an action that is not installed or does not take its options, and say where it is."""
    for at, fault in enumerate(faults):
        for number, step in enumerate(fault._steps()):
            try:
                build(step)
            except FailariumError as error:
                where = f"$.agent.faults[{at}].mutations[{number}]"
                message = str(error).replace(" @ $", f" @ {where}")
                message += "" if where in message else f" @ {where}.operation"
                raise FailariumError(message, code="validation_error") from error
