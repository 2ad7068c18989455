"""Where a request goes, as a plan's patterns see it."""

from urllib.parse import urlsplit

from failarium._model.tape import Request
from failarium._util.regex import compile_regex

STDIO = "STDIO"


def place(request: Request) -> tuple[str, str]:
    """A request's host, without its port, and its path."""
    if request.method == STDIO:
        return "stdio.mcp", "/stdio"
    url = urlsplit(request.url)
    return url.hostname or "", url.path or "/"


def pattern_found(pattern: str | None, text: str) -> bool:
    """Whether a plan's pattern, if it gives one, is somewhere in `text`."""
    return not pattern or compile_regex(pattern).search(text.encode(errors="replace")) is not None


def is_at(request: Request, host_regex: str | None, path_regex: str | None) -> bool:
    host, path = place(request)
    return pattern_found(host_regex, host) and pattern_found(path_regex, path)
