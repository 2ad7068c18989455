"""A digest for each field and each message of a request, from which its key is made.

An agent sends its whole history with every request. To encode and hash every message anew would
cost more than all the rest of a replay, so the digests of the last history are used again.
"""

import hashlib
import json
import marshal
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from failarium._redact.secrets import PREFIX

PLACEHOLDER = re.compile(re.escape(PREFIX) + r"[\w-]+")

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=repr).encode

_LONG = 16
"""A shorter list is hashed in next to no time, and is not remembered."""


@attrs.frozen
class _HashedList:
    label: str
    image: bytes | None
    digests: list[bytes]
    seen: Counter[str]


class PartDigests:
    """Any thread may use it, since what it remembers is replaced and never changed."""

    def __init__(self) -> None:
        self._longest = _HashedList("", None, [], Counter())
        """The longest list in the last request that had a long one."""

    def of(self, content: Mapping[str, Any]) -> list[bytes]:
        body = content["body"]
        digests = [_digest(_canonical({**content, "body": type(body).__name__}), Counter())]
        lists = []
        for name, value in sorted(body.items()) if isinstance(body, dict) else [("", body)]:
            label = _canonical(name)
            if isinstance(value, list | tuple) and value:
                lists.append(self._hashed(label, value))
                digests += lists[-1].digests
            else:
                digests.append(_digest(f"{label}={_canonical(value)}", Counter()))
        if long := [hashed for hashed in lists if hashed.image]:
            self._longest = max(long, key=lambda hashed: len(hashed.digests))
        return digests

    def _hashed(self, label: str, items: Sequence[Any]) -> _HashedList:
        last, digests, seen = self._longest, [], Counter[str]()
        image = _image(items) if len(items) >= _LONG else None
        if image and last.image and last.label == label and image.startswith(last.image):
            digests, seen = last.digests.copy(), last.seen.copy()
        for item in items[len(digests) :]:
            digests.append(_digest(f"{label}+{_canonical(item)}", seen))
        return _HashedList(label, image, digests, seen)


def _image(items: Sequence[Any]) -> bytes | None:
    """Bytes that start with those of any list that `items` starts with. They are never loaded.

    To `==`, 1 is the same as true. Version 2 is the last that does not depend on object identity.
    """
    try:
        return marshal.dumps(list(items), 2).removeprefix(_list_head(len(items)))
    except ValueError:  # An adapter's key may hold objects of its own.
        return None


def _list_head(length: int) -> bytes:
    """What marshal writes before the items of a list."""
    return b"[" + length.to_bytes(4, "little")


def _digest(part: str, seen: Counter[str]) -> bytes:
    """Equal parts are numbered, so that a message said twice is two parts."""
    # A replay may run with another key, or with none.
    part = PLACEHOLDER.sub(PREFIX, part) if PREFIX in part else part
    seen[part] += 1
    return hashlib.sha256(f"{seen[part]} {part}".encode()).digest()
