from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import failarium as fa
from failarium._cases.load import check_apart
from failarium._cli import describe, next_step, options, terminal
from failarium._cli.reply import Exit, Reply

_ENDINGS = {
    fa.Verdict.SEEN: "the failure shows again",
    fa.Verdict.NOT_SEEN: "the failure does not show",
    fa.Verdict.INCONCLUSIVE: "the run is inconclusive",
}


@click.command("fork", cls=options.TakesCommand)
@options.source
@options.group("output", dict, *options.OUT_FILE, options.SEAL)
@click.option("--at", type=int, required=True, metavar="TURN", help="The first turn to ask anew.")
@click.option("--model", metavar="NAME", help="Ask this model of the same provider instead.")
@click.option("--root", type=options.PATH, metavar="DIR", help="Take source and prompts from here.")
@options.warm(default=False)
@options.judging
def command(source: options.CaseArgument, output: dict[str, Any], **settings: Any) -> Reply:
    """Replay a case up to a turn, go on with a live model, and save that as a new case.

    It needs --live. Exits 0 whether or not the failure shows again, and 4 if the run was no fair
    test.
    """
    check_apart(source.path, out := output["out"])
    case = source.read()
    settings |= {"force": output["force"], "passphrase": options.sealing(out, output["seal"])}
    result = fa.fork(case, out=out, program=options.argv() or None, **settings)
    status = Exit.INCONCLUSIVE if result.doubts else Exit.SUCCESS
    step = next_step.line("compare", source.path, out)
    return Reply(result.to_dict(), _text(result, out), status, next=step)


def _text(result: fa.Fork, out: Path) -> Iterator[str]:
    yield f"Wrote {out}: {'; '.join([_ENDINGS[result.verdict], *result.doubts])}"
    yield from describe.summary(result.case)
    yield from terminal.spending(result.live_calls, result.live_tokens)
    yield terminal.isolation(result.outcome.isolated)
    yield from (f"note: {note}" for note in result.notes)
