from collections.abc import Iterator
from typing import Any

import click

import failarium as fa
from failarium._cli import next_step, options, terminal
from failarium._cli.reply import Exit, Reply
from failarium._report.predicate_words import in_words

_MOST_LISTED = 5
_ENDINGS = {
    fa.Verdict.SEEN: ("Matched", Exit.SUCCESS),
    fa.Verdict.NOT_SEEN: ("Did not match", Exit.NO),
    fa.Verdict.INCONCLUSIVE: ("Inconclusive", Exit.INCONCLUSIVE),
}


@click.command("replay", cls=options.TakesCommand)
@options.source
@click.option(
    "--workspace", type=options.PATH, metavar="DIR", help="Run in this new folder, and keep it."
)
@options.judging
def command(source: options.CaseArgument, **settings: Any) -> Reply:
    """Run a case and compare it with the captured run.

    A command after -- runs in place of the case's own. Exits 0 on a match, 3 on a mismatch, and 4
    if the run was no fair test.
    """
    result = fa.replay(source.read(), program=options.argv() or None, **settings)
    step = next_step.for_case(result.case, source.path, replays=result.matched)
    return Reply(result.to_dict(), _text(result), _ENDINGS[result.verdict][1], next=step)


def _text(result: fa.Replay) -> Iterator[str]:
    case, outcome = result.case, result.outcome
    ended = "; ".join(result.doubts or (p.message for p in outcome.problems)) or outcome.signature
    yield f"{_ENDINGS[result.verdict][0]}: {ended}"
    if case.predicate is not None and case.predicate != fa.same_failure():
        yield f"the case's predicate: {in_words(case.predicate)}"
    yield from terminal.spending(result.live_calls, result.live_tokens)
    yield terminal.isolation(result.isolated)
    yield from (f"note: {note}" for note in result.notes)
    yield from (f"tolerated: {change}" for change in outcome.traffic.tolerated[:_MOST_LISTED])
    yield from (f"miss: {miss}" for miss in outcome.misses[1:_MOST_LISTED])
    if result.matched or any(problem.kind == "package" for problem in outcome.problems):
        return
    same = "still the same failure" if result.same_failure else "not the same failure"
    yield from terminal.fields(
        {
            "captured": case.expected.signature,
            "this run is": result.verdict is fa.Verdict.NOT_SEEN and same,
            "this machine": "\n".join(result.differences),
        }
    )
    yield from filter(None, [result.diff.rstrip("\n")])
