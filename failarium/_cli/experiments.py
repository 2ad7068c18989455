"""What repeat, compare, bisect and verify-fix share on the command line."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import attrs
import click

import failarium as fa
from failarium._archive import saved_runs
from failarium._archive.bundle import sealed
from failarium._cases.load import warn_of_plain_copy
from failarium._cli import options, passphrase, terminal
from failarium._report import progress
from failarium._workflows.experiments.experiment import trial_line


def read(path: Path) -> fa.Case | fa.Run:
    return fa.Run.read(path) if path.is_dir() else options.CaseArgument(path).read()


@attrs.frozen
class SubjectArgument:
    """A case or a saved run, a command, or both."""

    path: Path | None

    def __attrs_post_init__(self) -> None:
        if self.path is None and not options.argv():
            raise click.UsageError("name a case, or give a command after --")

    def arguments(self) -> dict[str, Any]:
        """With both, the command runs in place of the case's own."""
        if self.path is None:
            return {"case": options.argv()}
        found = read(self.path)
        return {
            "case": found.case if isinstance(found, fa.Run) else found,
            "program": options.argv() or None,
        }

    def place(
        self, kind: saved_runs.RunKind | None, out: Path | None, no_save: bool
    ) -> Path | None:
        """Where to save the evidence. What was sealed is not written out plain unless asked."""
        if out and no_save:
            raise click.UsageError("--out and --no-save contradict each other")
        if self.path is not None and sealed.is_sealed(self.path):
            warn_of_plain_copy(self.path, out)
            return out
        return out or (None if no_save or kind is None else saved_runs.new_place(kind))


subject = options.group(
    "subject",
    SubjectArgument,
    click.Argument(["path"], type=options.PATH, required=False, metavar="[CASE]"),
    passphrase.OPTION,
)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value not in (None, ())}


_EXCLUDE = options.many("--exclude", "exclude", "PATTERN", "Leave out, as in gitignore.")
_CAPTURE = (
    click.Option(["--cwd"], metavar="DIR", help="For a command: where in the root it runs."),
    options.many("--env", "env", "NAME", "For a command: pass on and store a variable."),
    options.many(
        "--secret", "secrets", "NAME", "For a command: pass on a variable, never store it."
    ),
    click.Option(["--stdin"], type=options.PATH, metavar="FILE", help="For a command: its input."),
)

capture = options.group("capture", _given, *_CAPTURE, _EXCLUDE)

_swap_capture = options.group("capture", _given, *_CAPTURE)
_roles = options.group(
    "roles",
    dict,
    options.many("--source", "sources", "GLOB", "Count these files as source, which is swapped."),
    options.many("--input", "inputs", "GLOB", "Count these files as inputs, which the case keeps."),
    _EXCLUDE,
)


roles = options.together(_roles, _swap_capture)


_out = click.option("--out", type=options.PATH, metavar="DIR", help="Save the evidence here.")
no_save = click.option("--no-save", is_flag=True, help="Save nothing in .failarium/runs.")


trials = options.together(
    _out,
    options.judging,
    click.option("--max-total-output", type=int, metavar="BYTES", help="For a run [16 streams]."),
    options.pool,
    options.warm(default=False),
)
"""The flags of `fa.TrialOptions`."""


def showing() -> AbstractContextManager[Callable[[fa.TrialProgress], None]]:
    return progress.showing(trial_line)


def counts(run: fa.Run) -> str:
    return f"{run.seen:,} seen, {run.not_seen:,} not seen, {run.inconclusive:,} inconclusive"


def rate(rate: fa.Rate) -> str:
    if not rate.runs:
        return "unknown, with no conclusive trial"
    low, high = rate.interval()
    return f"{rate.estimate:.1%} of {rate.runs:,} (95% interval {low:.1%} to {high:.1%})"


def shown(path: Path | None) -> str | None:
    """A path as short as it can be given from here."""
    return None if path is None else str(path).removeprefix(f"{Path.cwd()}/")


def changes(found: tuple[fa.Change, ...]) -> dict[str, str]:
    """A row for each field that changed."""
    return {
        field: terminal.some(
            f"{change}, allowed: {change.reason}" if change.reason else str(change)
            for change in found
            if change.field == field
        )
        for field in dict.fromkeys(change.field for change in found)
    }


def summary(run: fa.Run) -> list[str]:
    cut = "" if run.status == "complete" else f" of {run.planned:,} ({run.status})"
    endings = (
        (
            f"{e.count:,} x",
            e.verdict.value.replace("_", " "),
            e.doubt.message if e.doubt else e.ended,
        )
        for e in run.endings
    )
    rows = {
        "target": run.conditions.target,
        "rate": rate(run.rate),
        "endings": "\n".join(terminal.table(endings)),
        "saved in": shown(run.path),
    }
    headline = f"{terminal.count(len(run.trials), 'trial')}{cut}: {counts(run)}"
    spent = terminal.spending(run.live_calls, run.live_tokens)
    return [headline, *spent, terminal.isolation(run.isolated), *terminal.fields(rows)]
