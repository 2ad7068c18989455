"""The one error and the one warning that the library raises."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

from failarium._util.public import public

ErrorCode = Literal[
    "validation_error",  # an argument, option or input makes no sense
    "format_error",  # a file is not what it claims to be
    "integrity_error",  # a file is well formed, but its content was changed
    "limit_exceeded",  # the input is past a stated limit
    "conflict_error",  # going on would overwrite something
    "execution_error",  # a program could not be run
    "not_reproduced",  # the failure to work on did not show
    "plugin_error",  # a plugin is missing or broke its contract
    "unavailable",  # this machine or installation lacks something that was asked for
    "io_error",  # the operating system refused a read or a write
    "failarium_error",  # anything unforeseen
]

_NOT_THE_CALLER = ("failarium", "contextlib")


@public
class FailariumError(Exception):
    """Something could not be done. Test `code`, which is stable, and never the wording."""

    def __init__(self, message: str, *, code: ErrorCode) -> None:
        super().__init__(message)
        self.code = code

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), code=self.code), self.args


@public
class FailariumWarning(UserWarning):
    """The work went on, but its result may not be what was meant."""


def invalid(message: str) -> FailariumError:
    """The error for an argument that makes no sense."""
    return FailariumError(message, code="validation_error")


@contextmanager
def os_errors(doing: str) -> Iterator[None]:
    """Report what the operating system refuses in this block as `doing`, and why."""
    try:
        yield
    except OSError as error:
        raise FailariumError(f"{doing}: {error.strerror or error}", code="io_error") from error


def warn(message: str) -> None:
    """Issue a `FailariumWarning` at the line of the user's code that called the library."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_CALLER:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FailariumWarning, stacklevel=level)
