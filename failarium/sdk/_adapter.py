"""The adapter protocol: how a plugin says what an exchange means."""

from typing import Any, Literal, Protocol

import attrs

from failarium._model.tape import Frame, Request, Response

__all__ = ["Adapter", "Frame", "Meaning", "Request", "Response", "ToolCall", "ToolResult", "Usage"]


@attrs.frozen(kw_only=True)
class ToolCall:
    """A call that a model asked for, or that the program made."""

    name: str
    arguments: Any = None
    """Parsed JSON, or the raw text where that does not parse."""
    id: str | None = None


@attrs.frozen(kw_only=True)
class ToolResult:
    """What a tool gave back."""

    content: Any
    id: str | None = None
    name: str | None = None
    error: bool = False


@attrs.frozen(kw_only=True)
class Usage:
    """The tokens that one model call cost."""

    input_tokens: int = 0
    output_tokens: int = 0


@attrs.frozen(kw_only=True)
class Meaning:
    """One exchange, as far as matching, shrinking, faults and reports need to understand it."""

    kind: Literal["model", "tool", "tool_list", "other"]
    route: str
    """What is being asked for: a model's name, or an RPC method."""
    key: Any
    """The request as JSON values, less volatile fields. Equal keys are the same question."""
    quoted: tuple[str, ...] = ()
    """Ids from earlier responses that the request refers to, oldest first."""
    issued: tuple[str, ...] = ()
    """Ids in the response that a later request may quote."""
    calls: tuple[ToolCall, ...] = ()
    """For a model, the calls that its response asks for. For a tool, the call being made."""
    results: tuple[ToolResult, ...] = ()
    """For a model, the results new in this request. For a tool, the result it gave."""
    prompt: str = ""
    """What the user said that is new in this request."""
    text: str = ""
    """What the model said."""
    usage: Usage | None = None


class Adapter(Protocol):
    """Understands one wire protocol. Entry-point group: `failarium.adapters`."""

    def describe(self, request: Request, response: Response | None, /) -> Meaning | None:
        """What the exchange means, or None if it is not in this protocol.

        It is pure and never raises. Whether it answers, and `kind`, `route`, `key` and `quoted`,
        depend on the request alone.
        """
