from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import failarium as fa
from failarium._cli import experiments, next_step, options, terminal
from failarium._cli.reply import Exit, Reply

_ENDINGS = {
    "not_seen": ("Not seen", Exit.SUCCESS),
    "seen": ("Still fails", Exit.NO),
    "inconclusive": ("Inconclusive", Exit.INCONCLUSIVE),
    "interrupted": ("Stopped", Exit.INTERRUPTED),
}


def _pairs(separator: str) -> options.Callback:
    def split(_: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
        if not all(separator in text[1:] for text in texts):
            raise click.BadParameter(f"write it as {option.metavar}")
        return dict(text.split(separator, 1) for text in texts)

    return split


@click.command("verify-fix", cls=options.TakesCommand)
@experiments.subject
@click.option("--root", type=options.PATH, default=".", metavar="DIR", help="Holds the fix.")
@click.option("--trials", type=int, metavar="N", help="The sample [sized from the baseline].")
@click.option("--baseline-trials", type=int, metavar="N", help="[10, or 50 if it is flaky]")
@click.option("--confidence", default=0.95, metavar="P", help="Of the bound that is given [0.95].")
@click.option(
    "--allow-change",
    multiple=True,
    callback=_pairs(":"),
    metavar="FIELD:REASON",
    help="Allow a change to command, inputs, prompt, environment, timeout, concurrency, output, "
    "or the input files that a glob names.",
)
@click.option(
    "--set-env", multiple=True, callback=_pairs("="), metavar="NAME=VALUE", help="For the fix."
)
@click.option("--unset-env", multiple=True, metavar="NAME", help="For the fix.")
@experiments.no_save
@experiments.trials
@click.option(
    "--before", type=options.PATH, metavar="DIR", help="For a command: the folder without the fix."
)
@experiments.roles
def command(
    subject: experiments.SubjectArgument,
    out: Path | None,
    no_save: bool,
    set_env: dict[str, str],
    unset_env: tuple[str, ...],
    pool: dict[str, Any],
    roles: dict[str, Any],
    **settings: Any,
) -> Reply:
    """Run a case with the source from a folder, and bound how often it still fails.

    CASE may be a saved run, which is then the baseline. A command after a case is the fix's
    command. Exits 0 if the target is not seen in healthy runs, 3 if it is seen, and 4 if the
    result is inconclusive.
    """
    settings |= pool | roles | {"env": set_env | dict.fromkeys(unset_env)}
    if subject.path is None:
        settings["case"] = options.argv()
    else:
        settings |= {"case": experiments.read(subject.path), "command": options.argv() or None}
    out = subject.place("verify-fix", out, no_save)
    with experiments.showing() as on_trial:
        result = fa.verify_fix(out=out, on_trial=on_trial, **settings)
    step = next_step.line("runs", "show", result.path) if result.path else None
    if result.passed and not result.live_calls and subject.path and subject.path.is_file():
        command = (
            "pytest --failarium-cases tests/cases" + " --failarium-finish" * settings["finish"]
        )
        step = f"next: {command}  # once {subject.path} is in that folder"
    return Reply(result.to_dict(), _text(result), _ENDINGS[result.status][1], next=step)


def _text(result: fa.Verification) -> Iterator[str]:
    yield f"{_ENDINGS[result.status][0]}: {result.reasons[0]}"
    yield from terminal.spending(result.live_calls, result.live_tokens)
    yield terminal.isolation(result.isolated)
    yield from terminal.fields(
        {
            "and": "\n".join(result.reasons[1:]),
            "baseline": result.baseline and experiments.counts(result.baseline),
            "candidate": experiments.counts(result.candidate) if result.candidate else "not run",
            **experiments.changes(result.changes),
            "from the case": terminal.some(result.kept),
            "evidence": experiments.shown(result.path),
        }
    )
    yield from (f"note: {note}" for note in result.notes)
