from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import failarium as fa
from failarium._cli import experiments, next_step, options, terminal
from failarium._cli.reply import Exit, Reply

_ENDINGS = {
    "found": ("Found", Exit.SUCCESS),
    "range": ("Narrowed down", Exit.INCONCLUSIVE),
    "inconclusive": ("Inconclusive", Exit.INCONCLUSIVE),
    "interrupted": ("Stopped", Exit.INTERRUPTED),
}


@click.command("bisect", cls=options.TakesCommand)
@experiments.subject
@click.option(
    "--repo",
    type=options.PATH,
    default=".",
    metavar="DIR",
    help="The repository, or the folder in it that is the case's root.",
)
@click.option(
    "--package", metavar="NAME", help="Search this package's releases. REV is then a version."
)
@click.option("--good", required=True, metavar="REV", help="A revision without the failure.")
@click.option(
    "--bad", default="HEAD", metavar="REV", help="A later one with it [HEAD, or as captured]."
)
@click.option("--trials", type=int, metavar="N", help="For each commit [sized from the rate].")
@click.option("--threshold", default=1, metavar="K", help="Failures that make a commit bad [1].")
@experiments.trials
@experiments.roles
def command(
    subject: experiments.SubjectArgument,
    out: Path | None,
    pool: dict[str, Any],
    roles: dict[str, Any],
    **settings: Any,
) -> Reply:
    """Find the commit, or the release of a package, that brought a failure in.

    Each commit's source runs on the case's inputs and traffic. The repository is only read, and
    evidence is saved only with --out. Exits 4 if no single commit can be named.
    """
    settings |= subject.arguments() | pool | roles
    with experiments.showing() as on_trial:
        result = fa.bisect(out=subject.place(None, out, False), on_trial=on_trial, **settings)
    step = next_step.to_verify(subject.path) if subject.path and result.first_bad else None
    return Reply(result.to_dict(), _text(result), _ENDINGS[result.status][1], next=step)


def _text(result: fa.Bisection) -> Iterator[str]:
    yield f"{_ENDINGS[result.status][0]}: {result.reason}"
    tried = (
        (p.commit.hash[:12], p.state, p.reason or (p.run and experiments.counts(p.run)))
        for p in result.probes
    )
    rule = f"{result.threshold} of up to {terminal.count(result.trials, 'trial')}"
    risk = f"{result.risk or 0:.1%} or less for each commit, unless the rate is below its interval"
    yield from terminal.spending(result.live_calls, result.live_tokens)
    yield terminal.isolation(result.isolated)
    yield from terminal.fields(
        {
            "first bad": result.first_bad,
            "one of": not result.first_bad and terminal.some(map(str, result.candidates), 20),
            "last good": result.last_good,
            "bad's rate": result.rate and experiments.rate(result.rate),
            "bad means": result.rate and f"the failure shows in {rule}",
            "false good": result.risk is not None and risk,
            "tried": "\n".join(terminal.table(tried)),
            "from the case": terminal.some(result.kept),
            "saved in": experiments.shown(result.path),
        }
    )
