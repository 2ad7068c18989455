"""The error that a tool raises for an injected fault.

The body does not run, so nothing says which client it uses. Its caller catches that client's
errors, though, and a retry that never runs is never tested. So the error is a built-in one, and
also an instance of what each loaded client raises for the same mishap.

Errors that promise that nothing was sent, such as httpx's `ConnectError`, are left out. A retry
after one of those is safe.
"""

import sys
from contextlib import suppress
from functools import cache
from typing import Any

_CLIENT_ERRORS = {
    # module: (for a broken connection, for a timeout)
    "requests.exceptions": ("ConnectionError", "ReadTimeout"),
    "httpx": ("ReadError RemoteProtocolError", "ReadTimeout"),
    "httpx2": ("ReadError RemoteProtocolError", "ReadTimeout"),
    "aiohttp": ("ServerDisconnectedError ClientOSError", "SocketTimeoutError ServerTimeoutError"),
    "urllib3.exceptions": ("ProtocolError", "ReadTimeoutError"),
    "urllib.error": ("URLError", "URLError"),
    "botocore.exceptions": ("ConnectionClosedError", "ReadTimeoutError"),
    "openai": ("APIConnectionError", "APITimeoutError"),
    "anthropic": ("APIConnectionError", "APITimeoutError"),
    "sqlalchemy.exc": ("OperationalError", "OperationalError"),
}
_USUAL_ATTRIBUTES = ("request", "response", "reason", "message", "orig")
"""What handlers read of those errors. No client's constructor runs, so each is None."""


def fault_error(kind: type[OSError], message: str) -> OSError:
    if kind is PermissionError:
        return kind(message)
    found: list[Any] = [kind]
    for module, (broken, timeout) in _CLIENT_ERRORS.items():
        loaded = getattr(sys.modules.get(module), "__dict__", {})
        names = timeout if kind is TimeoutError else broken
        found += [loaded[name] for name in names.split() if name in loaded]
    return _combined(tuple(found))(message)


@cache
def _combined(classes: tuple[Any, ...]) -> type[OSError]:
    """A class that is all of these. It prints as the first, whichever clients are loaded."""
    kind, *others = classes
    body: dict[str, Any] = dict.fromkeys(_USUAL_ATTRIBUTES)
    body |= {name: getattr(kind, name) for name in ("__init__", "__str__", "__repr__")}
    body |= {"__module__": kind.__module__, "__reduce__": lambda error: (kind, error.args)}
    combined: type[OSError] = kind
    for other in others:
        with suppress(TypeError):  # Python cannot combine every pair of classes.
            if not issubclass(combined, other):
                combined = type(kind.__name__, (other, combined), body)
    return combined
