"""The optional adapter protocol for wire protocols that number their messages, as JSON-RPC does."""

from typing import Protocol, runtime_checkable

from failarium._model.tape import Request, Response
from failarium._util.public import public_in_sdk

__all__ = ["SessionAdapter"]


@public_in_sdk
@runtime_checkable
class SessionAdapter(Protocol):
    """What an adapter may also do when an answer is only valid for the request that it names.

    A request that the server makes inside a response belongs in `Meaning.issued`, and the reply
    quotes it. Replay then holds back the rest of that response until the reply has come.
    """

    def readdress(self, response: Response, recorded: Request, sent: Request, /) -> Response:
        """The answer to `recorded`, with its ids and tokens changed to those of `sent`."""

    def improvise(self, request: Request, /) -> Response | None:
        """An answer to housekeeping that was not recorded, such as a ping. None for the rest."""

    def refuse(self, request: Request, message: str, /) -> Response:
        """An error that the client will show to its user with `message` in it."""
