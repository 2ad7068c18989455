"""Actions that change how an answer arrives, or whether it does."""

from typing import Any

import attrs

from failarium import sdk

_WAIT: Any = [attrs.validators.ge(0), attrs.validators.le(60)]
_FINAL_STATUS: Any = [attrs.validators.ge(200), attrs.validators.le(599)]
_AWS_ERRORS = {
    429: "ThrottlingException",
    500: "InternalServerException",
    503: "ServiceUnavailableException",
}


@attrs.frozen(kw_only=True)
class Status:
    """The same answer under another status. The server has acted on the request all the same."""

    code: int = attrs.field(validator=[attrs.validators.ge(100), attrs.validators.le(599)])

    def apply(self, response: sdk.Response, meaning: sdk.Target, /) -> sdk.Delivery | None:
        return sdk.Delivery(attrs.evolve(response, status=self.code))


@attrs.frozen(kw_only=True)
class Reject:
    """The server turns the request away without acting on it, so a retry is safe."""

    status: int = attrs.field(default=429, validator=_FINAL_STATUS)
    message: str = "injected fault"

    def apply(self, response: sdk.Response, meaning: sdk.Target, /) -> sdk.Delivery | None:
        body = sdk.dump_json({"error": {"type": "injected_fault", "message": self.message}})
        # The OpenAI and Anthropic SDKs heed the second, and so retry without a wait.
        headers = [("Content-Type", "application/json"), ("Retry-After-Ms", "1")]
        # AWS's SDKs choose the class of an error by this header, and not by the status.
        if response.header("x-amzn-requestid") and self.status in _AWS_ERRORS:
            headers.append(("X-Amzn-ErrorType", _AWS_ERRORS[self.status]))
        refusal = sdk.Response(status=self.status, headers=headers, frames=(sdk.Frame(body),))
        return sdk.Delivery(refusal, committed=False)


@attrs.frozen(kw_only=True)
class Headers:
    """Sets headers, in place of any of the same names."""

    values: dict[str, str] = attrs.field(validator=sdk.check_headers)

    def apply(self, response: sdk.Response, meaning: sdk.Target, /) -> sdk.Delivery | None:
        names = {name.lower() for name in self.values}
        kept = [pair for pair in response.headers if pair[0].lower() not in names]
        return sdk.Delivery(attrs.evolve(response, headers=[*kept, *self.values.items()]))


@attrs.frozen(kw_only=True)
class Delay:
    """The answer comes late."""

    seconds: float = attrs.field(validator=_WAIT)

    def apply(self, response: sdk.Response, meaning: sdk.Target, /) -> sdk.Delivery | None:
        return sdk.Delivery(response, delay=self.seconds)


@attrs.frozen(kw_only=True)
class Timeout:
    """A gateway gives up on the server after so long."""

    seconds: float = attrs.field(default=0.0, validator=_WAIT)

    def apply(self, response: sdk.Response, meaning: sdk.Target, /) -> sdk.Delivery | None:
        return sdk.Delivery(response, delay=self.seconds, ending="timeout")


@attrs.frozen(kw_only=True)
class Reset:
    """The connection breaks, or the stdio server exits."""

    def apply(self, response: sdk.Response, meaning: sdk.Target, /) -> sdk.Delivery | None:
        return sdk.Delivery(response, ending="reset")


@attrs.frozen(kw_only=True)
class Hang:
    """Nothing comes, for as long as the client is willing to wait."""

    def apply(self, response: sdk.Response, meaning: sdk.Target, /) -> sdk.Delivery | None:
        return sdk.Delivery(response, ending="hang")


@attrs.frozen(kw_only=True)
class CommittedResponseLost:
    """The server acts, and its answer never arrives."""

    def apply(self, response: sdk.Response, meaning: sdk.Target, /) -> sdk.Delivery | None:
        return sdk.Delivery(response, ending="lost")
