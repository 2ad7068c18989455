"""Where a forked case came from."""

import attrs

from failarium._util.public import public


@public
@attrs.frozen(kw_only=True)
class ForkPoint:
    """The case that `fork` made this one from, and the first turn that was asked anew."""

    case_id: str
    turn: int
    model: str | None = None
    """The model that was asked in place of the one in the requests, if another was."""
