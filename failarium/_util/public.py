"""Public classes go by the names under which they are exported.

A traceback then says `failarium.FailariumError`, and a pickle still loads after a private module
has moved. Type hints in such a class's body cannot be strings: they are looked up in its module.
"""

from typing import TypeVar

C = TypeVar("C", bound=type)


def public(cls: C) -> C:
    """Mark a class that `failarium` exports."""
    cls.__module__ = "failarium"
    return cls


def public_in_sdk(cls: C) -> C:
    """Mark a class that `failarium.sdk` exports."""
    cls.__module__ = "failarium.sdk"
    return cls
