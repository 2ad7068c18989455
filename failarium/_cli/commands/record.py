import os
from pathlib import Path
from typing import Any

import click

import failarium as fa
from failarium._archive import SUFFIX, saved_runs
from failarium._cases.snapshot import pattern_for
from failarium._cli import capturing, next_step, options, passphrase, terminal
from failarium._cli.reply import Exit, Reply
from failarium._model.judge import Judge
from failarium._runner.console import Console
from failarium._workflows.capture.draft import CaseDraft
from failarium._workflows.capture.in_place import InPlace

_SIGNALLED = 128
"""A shell reports death by a signal as this plus its number."""


@click.command("record", context_settings={"allow_interspersed_args": False})
@click.option(
    "--out",
    type=options.PATH,
    metavar="FILE",
    help="Keep the run here, even if it passes. By default a failure goes to .failarium/cases.",
)
@options.force
@options.group("seal", lambda seal: seal, options.SEAL, passphrase.OPTION)
@click.option(
    "--root",
    type=options.PATH,
    default=".",
    metavar="DIR",
    help="The project, if it is above here.",
)
@capturing.naming
@click.option("--env", multiple=True, metavar="NAME", help="Store this variable too, or a glob.")
@click.option("--secret", "secrets", multiple=True, metavar="NAME", help="Store it by name only.")
@capturing.recording
@click.argument("argv", nargs=-1, required=True, metavar="-- COMMAND...")
def command(
    argv: tuple[str, ...],
    out: Path | None,
    force: bool,
    seal: bool | None,
    root: Path,
    name: str | None,
    exclude: tuple[str, ...],
    env: tuple[str, ...],
    secrets: tuple[str, ...],
    check: bool,
    **settings: Any,
) -> Reply:
    """Run a command as it is, and keep a case if it fails.

    It is a prefix, like `time`: the command has your folder, variables and terminal, and its exit
    status is passed on. Ctrl-C keeps the run as a hang.
    """
    file = out or saved_runs.STORAGE / "cases" / f"{saved_runs.new_name(_stem(argv))}{SUFFIX}"
    destination = options.checked_destination(file, force, seal)
    draft = CaseDraft.of(
        argv,
        root,
        cwd=Path.cwd(),
        name=name or (out.stem if out else _stem(argv)),
        exclude=[*exclude, *(pattern_for(out, root) if out else ())],
        **settings,
    )
    console = Console(root, stdout=2 if options.wants_json() else 1)
    recording = InPlace(draft, console, env, secrets)
    try:
        outcome = recording.run()
        status = Exit.INTERRUPTED if outcome.timed_out else _status(outcome.exit_code or 0)
        is_wrong = draft.case.predicate is not None and _shows(draft.case, outcome)
        if not (out or status or is_wrong):
            return Reply({"output": None, "expected_exit_code": 0}, ())
        if out is None:
            saved_runs.make_storage()
        case, data = capturing.save(
            recording.case(outcome),
            destination,
            exclude=exclude,
            check=check,
            adapters=settings["adapters"],
            in_terminal=console.in_terminal,
        )
    except fa.FailariumError as error:
        if console.status is None:
            raise
        terminal.say([f"error: the run was not kept: {error}"], err=True)
        return Reply({"output": None}, (), _status(console.status) or Exit.ERROR)
    step = next_step.for_case(case, file, replays=data["replays"])
    lines = [*capturing.report("Recorded", case, file, data), step]
    terminal.say(lines, err=True)  # Standard output is the command's.
    return Reply(data, (), status)


def _stem(argv: tuple[str, ...]) -> str:
    """The name of the script, or else of the program."""
    script = next((word for word in argv[1:] if os.path.isfile(word)), argv[0])
    return Path(script).stem[:40] or "case"


def _status(exit_code: int) -> int:
    return _SIGNALLED - exit_code if exit_code < 0 else exit_code


def _shows(case: fa.Case, outcome: fa.Outcome) -> bool:
    return Judge()(case, outcome).verdict is fa.Verdict.SEEN
