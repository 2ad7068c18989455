"""The fault action protocol: how a plugin makes a recorded answer go wrong."""

from collections.abc import Callable
from typing import Any, Literal, Protocol, get_args

import attrs

from failarium._model.faults import check_headers
from failarium._model.tape import Response
from failarium._util import jsonpath, limits
from failarium._util.errors import invalid
from failarium._util.public import public_in_sdk
from failarium.sdk._adapter import Editor, Meaning

__all__ = [
    "REMOVE",
    "Delivery",
    "FaultAction",
    "Target",
    "check_headers",
    "check_path",
    "edit_json",
]

DeliveryEnding = Literal["complete", "timeout", "lost", "reset", "hang"]

REMOVE: Any = object()
"""What a change gives `edit_json` to take a member out of its object or array."""


@public_in_sdk
@attrs.frozen(kw_only=True)
class Target(Meaning):
    """What the faulted exchange means, and which part of it the fault selects."""

    call: int | None = None
    """The position in `calls` of the selected call, or of the first. None if there are none."""
    editor: Editor | None = None
    """What can change a model's answer so that clients still parse it, streamed or not."""


@public_in_sdk
@attrs.frozen
class Delivery:
    """What the program gets in place of a recorded answer."""

    response: Response = attrs.field(validator=attrs.validators.instance_of(Response))
    delay: float = attrs.field(default=0.0, kw_only=True)
    """Seconds before anything happens, at most 60."""
    ending: DeliveryEnding = attrs.field(default="complete", kw_only=True)
    """Only "complete" sends the response. Over HTTP, "timeout" is a 504, "lost" and "reset" close
    the connection, and "hang" holds it. Over stdio, "reset" ends the server and the rest are
    silence."""
    committed: bool = attrs.field(default=True, kw_only=True)
    """Whether the server acted on the request."""

    def __attrs_post_init__(self) -> None:
        if self.ending not in get_args(DeliveryEnding):
            raise invalid(
                f"an ending is one of {', '.join(get_args(DeliveryEnding))}: {self.ending!r}"
            )
        if not 0 <= self.delay <= limits.DELAY_SECONDS:
            raise invalid(f"a delay is from 0 to {limits.DELAY_SECONDS} s, not {self.delay!r}")


@public_in_sdk
class FaultAction(Protocol):
    """An attrs class whose fields are its options. Entry-point group: `failarium.faults`."""

    def apply(self, response: Response, meaning: Target, /) -> Delivery | None:
        """Return what to deliver in place of `response`, or None if there is nothing to change.

        It is pure, and does not raise on a response that it does not understand.
        """


def check_path(_: Any, __: Any, path: str) -> None:
    """An attrs validator for an option that is a JSONPath, so that a bad plan is refused early."""
    jsonpath.compile_path(path)


def edit_json(document: Any, path: str, change: Callable[[Any], Any]) -> Any:
    """Return a copy of `document` with `change(value)` in each place that the JSONPath selects.

    Inner places change first. It is `document` itself if `path` selects nothing.
    """

    def edited(value: Any, places: list[jsonpath.Location]) -> Any:
        inside: dict[Any, list[jsonpath.Location]] = {}
        for step, *rest in filter(None, places):
            key = step if isinstance(step, str) else step % len(value)
            inside.setdefault(key, []).append(tuple(rest))
        if inside:
            members = value.items() if isinstance(value, dict) else enumerate(value)
            new = (
                (key, edited(old, inside[key]) if key in inside else old) for key, old in members
            )
            kept = {key: member for key, member in new if member is not REMOVE}
            value = kept if isinstance(value, dict) else list(kept.values())
        return change(value) if () in places else value

    places = list(jsonpath.find(path, document))
    result = edited(document, places) if places else document
    return None if result is REMOVE else result
