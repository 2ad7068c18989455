"""The options of one run's traffic. A run with none imports only this."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal

import attrs

from failarium._model.tape import MAX_BODY
from failarium._util import limits
from failarium._util.errors import invalid

if TYPE_CHECKING:
    from failarium.sdk._adapter import Adapter

Matching = Literal["strict", "loose"]


@attrs.frozen(kw_only=True)
class TrafficOptions:
    """How one run treats its case's tape."""

    matching: Matching = "strict"
    realtime: bool = False
    """Whether answers take as long as they did."""
    live: Callable[[], bool] | None = None
    """Asked once for each model request with no strict match. True sends it to the provider."""
    record: bool = False
    """Whether every request goes to its real server. The tape then gives only its settings."""
    adapters: Sequence["Adapter"] = ()
    """Tried before the installed ones."""
    max_body: int = MAX_BODY

    def __attrs_post_init__(self) -> None:
        if self.matching not in ("strict", "loose"):
            raise invalid(f"matching is 'strict' or 'loose', not {self.matching!r}")
        if not (isinstance(self.max_body, int) and 0 < self.max_body <= limits.FILE_BYTES):
            raise invalid(f"max_body is from 1 byte to 1 GiB, not {self.max_body!r}")
