"""Sending work to other processes, so that content travels to a worker once and not once a trial.

Work is pickled with hashes in place of its blobs. A worker keeps the blobs it has been sent, and
answers with `Lacking` when it needs more. Workers may come and go.

An executor cannot be told where to run something. So the content that one worker asked for may
land on another that has it already, and the first then asks again on its next job. That happens
just when a worker that has the content is idle, and then the work alone was enough. `Shipper`
therefore sends content to the same asker less and less readily, and meanwhile tries without it.
"""

import importlib
import importlib.util
import io
import os
import pickle
import socket
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import attrs

from failarium._util.blob import Blob, Spool
from failarium._util.errors import invalid

INLINE_BYTES = 128
"""Content up to this size costs less to send than to name."""

_BACKOFF = 4
"""Each time that content misses its asker, it takes this many times more refusals to send it."""

STORE_BYTES = 4 << 30
"""A worker's store, which is on disk, starts afresh once it holds this much."""


@attrs.frozen
class Lacking:
    """A worker's reply when it could not start for want of these blobs."""

    worker: str
    hashes: frozenset[str]


@attrs.frozen
class Parcel:
    """Pickled work, the blobs that it names, and which of them go with it."""

    payload: bytes
    blobs: Mapping[str, Blob]
    enclosed: frozenset[str] = frozenset()
    refusals: int = 0
    """How many workers in a row have lacked something for it."""

    def enclosing(self, hashes: Collection[str]) -> "Parcel":
        # They add up, since the next try may reach a worker that lacks the earlier ones too.
        return attrs.evolve(self, enclosed=self.enclosed.union(hashes))

    def delivery(self) -> Callable[[], Any]:
        """What to give an executor."""
        content = [self.blobs[sha256] for sha256 in self.enclosed]
        return partial(trial, self.payload, frozenset(self.blobs), content, uuid.uuid4().hex)


class Shipper:
    """Decides which content goes with each piece of work, for one executor."""

    def __init__(self) -> None:
        self._sent: set[str] = set()
        self._resent: Counter[tuple[str, str]] = Counter()
        """How often each blob went out because one worker asked for it."""

    def first_try(self, work: Callable[[], Any]) -> Parcel:
        parcel = _pack(work)
        new = parcel.blobs.keys() - self._sent
        self._sent.update(new)
        return parcel.enclosing(new)

    def next_try(self, parcel: Parcel, reply: Lacking) -> Parcel:
        """`parcel` once more, with the content that is due. A worker's first request always is."""
        parcel = attrs.evolve(parcel, refusals=parcel.refusals + 1)
        wanted = [(reply.worker, sha256) for sha256 in reply.hashes]
        due = [pair for pair in wanted if parcel.refusals >= _BACKOFF ** self._resent[pair]]
        self._resent.update(due)
        return parcel.enclosing([sha256 for _, sha256 in due])


def _pack(work: Callable[[], Any]) -> Parcel:
    """Pickle `work`. Lambdas and a notebook's functions need cloudpickle, which Dask brings."""
    blobs: dict[str, Blob] = {}
    module = "cloudpickle" if importlib.util.find_spec("cloudpickle") else "pickle"

    class Packer(importlib.import_module(module).Pickler):  # type: ignore[misc]
        def persistent_id(self, item: object) -> tuple[str, bool] | None:
            if type(item) is bytes and len(item) > INLINE_BYTES:
                blob = Blob.of(item)
            elif isinstance(item, Blob) and item.size > INLINE_BYTES:
                blob = item
            else:
                return None
            blobs[blob.sha256] = blob
            return blob.sha256, blob is item

    buffer = io.BytesIO()
    try:
        Packer(buffer).dump(work)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise invalid(
            f"the work cannot be sent to the executor: {error}; use a module-level function, "
            "or leave the executor out to run on threads"
        ) from error
    return Parcel(buffer.getvalue(), blobs)


class _BlobCache:
    """The blobs that this process has been sent."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._blobs: dict[str, Blob] = {}
        self._spool: Spool | None = None
        self._size = 0

    def exchange(self, content: list[Blob], wanted: frozenset[str]) -> dict[str, Blob]:
        """Keep `content`, and give whichever of `wanted` are here."""
        with self._lock:
            found = {sha256: self._blobs[sha256] for sha256 in wanted & self._blobs.keys()}
            if self._spool is None or (self._size > STORE_BYTES and content):
                self._blobs, self._spool, self._size = dict(found), Spool(), 0
            for blob in content:
                if blob.sha256 not in found:
                    found[blob.sha256] = self._blobs[blob.sha256] = self._spool.add(blob.chunks())
                    self._size += blob.size
            return found


_STORE = _BlobCache()


def trial(payload: bytes, wanted: frozenset[str], content: list[Blob], _unique: str) -> Any:
    """Run packed work in a worker. Dask would merge equal submissions, hence the last argument."""
    blobs = _STORE.exchange(content, wanted)
    if lacking := wanted.difference(blobs):
        return Lacking(f"{socket.gethostname()} {os.getpid()}", lacking)

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, name: tuple[str, bool]) -> Blob | bytes:
            sha256, lazy = name
            return blobs[sha256] if lazy else blobs[sha256].read()

    return Unpacker(io.BytesIO(payload)).load()()
