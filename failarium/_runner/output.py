"""Taking in a run's output as it comes: secrets out, line ends and paths made comparable."""

from collections.abc import Callable

from failarium._redact.paths import PathMask
from failarium._redact.secrets import Redactor, Scrubber
from failarium._util.blob import Blob, Spool

Echo = Callable[[bytes], object]
"""Is given each piece of a stream as it comes, unredacted."""


class Output:
    """One stream. Memory does not grow with it, and no secret in it reaches the disk."""

    def __init__(self, redactor: Redactor, paths: PathMask, show: Echo | None = None) -> None:
        self._show = show
        self._scrubber = Scrubber(redactor)
        self._paths = paths
        self._held = b""
        self._spool = Spool()

    @property
    def size(self) -> int:
        return self._spool.pending

    def write(self, chunk: bytes) -> None:
        if self._show:
            self._show(chunk)
        data = self._held + self._scrubber.feed(chunk)
        # A CR at the end may be half of a CRLF, and the last bytes may be the start of a path.
        pending = b"\r" if data.endswith(b"\r") else b""
        data = self._normalise(data.removesuffix(pending))
        settled = max(len(data) - self._paths.longest, 0)
        self._spool.write(data[:settled])
        self._held = data[settled:] + pending

    def finish(self) -> Blob:
        return self._spool.add([self._normalise(self._held + self._scrubber.feed(b"", final=True))])

    def _normalise(self, data: bytes) -> bytes:
        return self._paths.apply(data.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
