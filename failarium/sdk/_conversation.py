"""A conversation apart from its protocol, and what an adapter may do to translate one."""

from typing import Any, Literal, Protocol, runtime_checkable

import attrs

from failarium._model.tape import Request, Response
from failarium._util.public import public_in_sdk
from failarium.sdk._adapter import ToolCall, ToolResult, Usage


@public_in_sdk
@attrs.frozen(kw_only=True)
class Message:
    """One message of a request's history. Edit it with `attrs.evolve`, which keeps `source`."""

    role: Literal["system", "user", "assistant"] = attrs.field(
        validator=attrs.validators.in_(("system", "user", "assistant"))
    )
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    """The calls that the model asked the program to make. Only the assistant has them."""
    results: tuple[ToolResult, ...] = ()
    """The results of the calls before. They are the user's, in every protocol."""
    source: Any = attrs.field(default=None, eq=False, repr=False)
    """The reader's own note, from which it writes back what is not modelled here: images,
    reasoning, signatures, cache marks, and the calls that the provider ran."""


@public_in_sdk
@attrs.frozen(kw_only=True)
class ToolDefinition:
    """A tool that a request offers to the model."""

    name: str
    description: str = ""
    parameters: Any = None
    """The JSON Schema of its arguments, or None if the request gives none."""
    hosted: bool = False
    """Whether the provider runs it, as with web search or a remote MCP server."""


@public_in_sdk
@attrs.frozen(kw_only=True)
class Conversation:
    """What one request to a model holds."""

    model: str = ""
    system: str = ""
    """The instructions before the first message. Later ones are messages."""
    messages: tuple[Message, ...] = ()
    tools: tuple[ToolDefinition, ...] = ()
    stream: bool = False
    output_schema: Any = None
    """The JSON Schema that the answer's text must fit, or None for free text. Plain JSON mode is
    `{"type": "object"}`."""


@public_in_sdk
@attrs.frozen(kw_only=True)
class Answer:
    """What a model answers to one request."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    usage: Usage | None = None


@public_in_sdk
@runtime_checkable
class ConversationReader(Protocol):
    """What a model's adapter may also do: say what a request holds."""

    def read_request(self, request: Request, /) -> Conversation:
        """Return what `request` holds. It is pure, and never raises if `describe` knows it."""


@public_in_sdk
@runtime_checkable
class ConversationWriter(Protocol):
    """What a model's adapter may also do: put an edited conversation back into a request."""

    def write_request(self, request: Request, conversation: Conversation, /) -> Request:
        """Return `request` holding `conversation`, with all its other settings as they were.

        It is pure, and an unchanged conversation gives the same request. The result is valid if
        `request` was, so a call goes when its result is left out, and a result when its call is.
        """


@public_in_sdk
@runtime_checkable
class Composer(Protocol):
    """What a model's adapter may also do: answer a request as its provider would."""

    def compose(self, request: Request, answer: Answer, /) -> Response:
        """Return `answer` as the response to `request`, streamed if the request asks for that.

        It is pure. Any id that the protocol needs and `answer` lacks is derived from the request.
        """
