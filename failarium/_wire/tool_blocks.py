"""The blocks of this process that a tool's call goes through."""

from functools import partial

from failarium._wire import blocks
from failarium._wire.tool_session import SessionRoute


def routes_of_caller(url: str) -> list[SessionRoute]:
    """A route for each block that the caller's tool call goes through, the innermost first."""
    block = blocks.current(patched=False)
    if block is None and blocks.own() is None:
        blocks.note_outsider(url.partition("//")[2], patched=False)
    sessions = [each.session for each in block.outward()] if block else []
    return [SessionRoute(each, url, partial(blocks.set_aside, each)) for each in sessions]
