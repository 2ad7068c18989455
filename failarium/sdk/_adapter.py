"""The adapter protocol: how a plugin says what an exchange means."""

from typing import Any, Literal, Protocol, runtime_checkable

import attrs

from failarium._model.tape import Frame, Request, Response
from failarium._util.public import public_in_sdk

__all__ = [
    "Adapter",
    "Editor",
    "Frame",
    "Meaning",
    "Request",
    "Response",
    "ToolCall",
    "ToolResult",
    "Usage",
]


@public_in_sdk
@attrs.frozen(kw_only=True)
class ToolCall:
    """A call that a model asked for, or that the program made."""

    name: str
    arguments: Any = None
    """Parsed JSON, or the raw text where that does not parse."""
    id: str | None = None


@public_in_sdk
@attrs.frozen(kw_only=True)
class ToolResult:
    """What a tool gave back."""

    content: Any
    id: str | None = None
    name: str | None = None
    error: bool = False


@public_in_sdk
@attrs.frozen(kw_only=True)
class Usage:
    """The tokens that one model call cost."""

    input_tokens: int = 0
    output_tokens: int = 0


@public_in_sdk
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
    orphans: tuple[str, ...] = ()
    """The quoted ids that belong to a result whose call the request lacks. Providers refuse it."""
    issued: tuple[str, ...] = ()
    """Ids in the response that a later request may quote."""
    calls: tuple[ToolCall, ...] = ()
    """For a model, the calls that its response asks for. For a tool, the call being made."""
    results: tuple[ToolResult, ...] = ()
    """For a tool, the result it gave. For a model, the results new in this request.

    Where a request does not show which are new, older ones may come first, known by their ids.
    """
    prompt: str = ""
    """What the user said that is new in this request."""
    text: str = ""
    """What the model said."""
    usage: Usage | None = None
    effect: bool | None = None
    """For a tool, whether the call changes the world, if the request itself says so."""
    earlier_results: tuple[ToolResult, ...] = ()
    """For a model, the results just before its last message in this request.

    They are old, unless the program wrote that message itself.
    """
    hosted_results: tuple[ToolResult, ...] = ()
    """For a model, the results in its response, which are of tools that the provider ran."""
    suspended: str | None = None
    """If the answer goes on in a later exchange, the name by which that one `resumes` it.

    A tool that gives a result all the same has only asked for more input, and has not yet acted.
    """
    resumes: tuple[str, ...] = ()
    """The earlier answers that this exchange goes on with, or fetches again."""


@public_in_sdk
class Adapter(Protocol):
    """Understands one wire protocol. Entry-point group: `failarium.adapters`."""

    def describe(self, request: Request, response: Response | None, /) -> Meaning | None:
        """Return what the exchange means, or None if it is not in this adapter's protocol.

        It is pure and never raises. Whether it answers, and `kind`, `route`, `key` and `quoted`,
        depend on the request alone.
        """


@public_in_sdk
@runtime_checkable
class Editor(Protocol):
    """What a model's adapter may also do: change an answer so that clients still parse it.

    Each method is pure. It keeps the bytes of every event that it need not touch, and returns
    `response` itself if the change cannot be made. `index` counts in `Meaning.calls`.
    """

    def with_call(self, response: Response, index: int, call: ToolCall | None, /) -> Response:
        """Return `response` with one call's name and arguments changed. None removes the call.

        Arguments that are a string are sent as they are, so they need not be valid JSON.
        """

    def with_text(self, response: Response, text: str, /) -> Response:
        """Return `response` with `text` in place of what the model said."""

    def cut_in_call(self, response: Response, index: int, /) -> Response:
        """Return `response` as a stream that ends, with no error, in the middle of one call."""
