"""The optional adapter protocol for wire protocols that number their messages, as JSON-RPC does."""

from typing import Protocol, runtime_checkable

from failarium._model.tape import Request, Response
from failarium._util.public import public_in_sdk

__all__ = ["Greeter", "SessionAdapter"]


@public_in_sdk
@runtime_checkable
class SessionAdapter(Protocol):
    """Optional methods for an adapter whose answers name their request, as in JSON-RPC.

    A request that the server makes inside a response belongs in `Meaning.issued`, and the reply
    quotes it. Replay then holds back the rest of that response until the reply has come.
    """

    def readdress(self, response: Response, recorded: Request, sent: Request, /) -> Response:
        """Return the answer to `recorded`, with its ids and tokens changed to those of `sent`."""

    def improvise(self, request: Request, /) -> Response | None:
        """Return an answer to unrecorded housekeeping, such as a ping, and otherwise None."""

    def refuse(self, request: Request, message: str, /) -> Response:
        """Return an error with `message` in it, in the form that the client shows to its user."""


@public_in_sdk
@runtime_checkable
class Greeter(Protocol):
    """What a `SessionAdapter` may also do: stand in for its server under `finish=`."""

    def greet(self, request: Request, /) -> Response | None:
        """Return the least that answers a handshake or a listing, and None for any other request.

        If the tape has an answer on the same route, that one is given in its place.
        """
