"""Options that several public functions share, and take as `**options: Unpack[...]`."""

import difflib
import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar, get_args

P = ParamSpec("P")
R = TypeVar("R")


def spelled_out(function: Callable[P, R]) -> Callable[P, R]:
    """Make the function's `**options` behave like keyword-only parameters that default to None.

    `help()` and a notebook's completion then list them, and a mistyped one is a `TypeError` that
    names this function.
    """
    written = inspect.signature(function)
    *named, options = written.parameters.values()
    (typed_dict,) = get_args(options.annotation)
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
        for name, hint in typed_dict.__annotations__.items()
    ]
    signature = written.replace(parameters=[*named, *shared])

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        for name in kwargs.keys() - signature.parameters.keys():
            message = f"{function.__name__}() got an unexpected keyword argument {name!r}"
            close = difflib.get_close_matches(name, signature.parameters, n=1)
            raise TypeError(f"{message}. Did you mean {close[0]!r}?" if close else message)
        return function(*args, **kwargs)

    checked.__signature__ = signature  # type: ignore[attr-defined]
    return checked
