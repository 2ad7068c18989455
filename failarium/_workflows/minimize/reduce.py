"""Reducing any value with any predicate."""

import os
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Executor
from typing import Any, TypeVar

import attrs

from failarium import sdk
from failarium._model.verdict import Verdict
from failarium._parallel.awaiting import resolve
from failarium._report import progress
from failarium._search.engine import search
from failarium._search.options import Effort, Reduction, SearchOptions, Step
from failarium._util.errors import invalid

T = TypeVar("T")

_WRONG_SHAPE = (AttributeError, LookupError, SyntaxError, TypeError, ValueError)
"""What a predicate raises when a part that it counts on is gone. An outage raises none of them."""


def reduce(
    value: T,
    fails: Callable[[T], object | Awaitable[object]],
    *,
    reducer: str | sdk.Reducer[T] | None = None,
    effort: Effort = "full",
    max_calls: int | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
    flaky: bool = False,
    quorum: tuple[int, int] | None = None,
    reducers: Sequence[str | sdk.Reducer[Any]] = (),
    journal: str | os.PathLike[str] | None = None,
    on_step: Callable[[Step], object] | None = None,
    on_best: Callable[[T], object] | None = None,
) -> Reduction[T]:
    """Shrink `value` for as long as `fails` holds. Ctrl-C returns the best so far.

    Args:
        value: What fails. It is never changed.
        fails: Gives a truth value or a `Verdict`, and may be async. If it chokes on a candidate,
            as with a `KeyError`, that one is inconclusive. Other errors are passed on.
        reducer: "text", "json", "files", "env", a plugin's name, or a reducer. By default a
            string or bytes is text, and anything else is JSON.
        effort: "quick" stops at words; "full" goes on to rewrites and single characters.
        max_calls: A hard bound on all calls of `fails`.
        jobs: How many calls run at once. The result is the same for any number.
        executor: Runs the calls, in place of threads.
        flaky: The failure shows only in some runs. Repeats are sized to its measured rate.
        quorum: `(k, n)`: a value fails if it does so in k of n runs.
        reducers: Reducers to offer files to, ahead of the installed ones.
        journal: A file of answers. The same call with the same journal repeats none of them.
        on_step: Called with the record of each call. Without it, a notebook shows progress.
        on_best: Called with each smaller value that fails.

    Raises:
        FailariumError: With the code `not_reproduced` if `value` itself does not fail.
    """
    if not callable(fails):
        raise invalid(f"fails is a function that takes a value, not {fails!r}")
    if reducer is None:
        reducer = "text" if isinstance(value, str | bytes) else "json"
    options = SearchOptions(
        effort=effort,
        max_calls=max_calls,
        jobs=jobs,
        executor=executor,
        flaky=flaky,
        quorum=quorum,
        reducers=reducers,
        journal=journal,
        on_best=on_best,
    )
    with progress.or_shown(on_step, progress.step_line) as shown:
        options = attrs.evolve(options, on_step=shown)
        return search(value, reducer, _ValueTest(fails), options, tolerate=_WRONG_SHAPE)


@attrs.frozen
class _ValueTest:
    fails: Callable[[Any], object]

    def __call__(self, value: Any, trial: int) -> Verdict:
        return Verdict.of(resolve(self.fails(_copy(value))))


def _copy(value: Any) -> Any:
    """New lists and dicts all the way down, since agents append to the messages they are given."""
    holder = [value]
    pending: list[Any] = [holder]
    copies: dict[int, Any] = {}
    for copy in pending:
        for key, item in copy.items() if type(copy) is dict else enumerate(copy):
            if type(item) in (list, dict):
                if id(item) not in copies:
                    copies[id(item)] = item.copy()
                    pending.append(copies[id(item)])
                copy[key] = copies[id(item)]
    return holder[0]
