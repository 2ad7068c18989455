from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import failarium as fa
from failarium._cli import next_step, options, stressing, terminal
from failarium._cli.reply import Exit, Reply
from failarium._util.errors import invalid
from failarium._workflows.stress.checks import Gate
from failarium._workflows.stress.inputs import load
from failarium._workflows.stress.result import stops_the_rest
from failarium._workflows.stress.stress import serve


@click.command("stress")
@stressing.subject
@click.option(
    "--only", multiple=True, metavar="ID", help="Run just this case, fault or 'baseline'."
)
@click.option("--list", "listing", is_flag=True, help="List the planned cases, and run nothing.")
@click.option(
    "--write-plan",
    type=options.PATH,
    metavar="FILE",
    help="Write the plan to edit, and run nothing.",
)
@options.force
@click.option(
    "--stdio", is_flag=True, help="Be the recorded MCP server for one case, until input ends."
)
@click.option(
    "--report-dir",
    "--out",
    type=options.PATH,
    default=".failarium/stress",
    metavar="DIR",
    help="Where the reports and the failing cases go [.failarium/stress].",
)
@options.pool
@options.warm(default=True)
@options.running
@options.predicate
@options.checkpoint
def command(
    subject: dict[str, Any],
    listing: bool,
    write_plan: Path | None,
    force: bool,
    stdio: bool,
    pool: dict[str, Any],
    **settings: Any,
) -> Reply | int:
    """Run a recording again under injected faults, and judge what the agent does.

    SOURCE is a case, or an InfernoSIM incident folder, plain or sealed. Exits 0 if every case
    passes, and 3 if any fails. If the baseline fails, the rest are listed as not run.
    """
    if not (listing or write_plan or stdio):
        result = fa.stress(**subject, **pool, **settings, on_case=_progress)
        status = Exit.SUCCESS if result.passed else Exit.NO
        status = Exit.INTERRUPTED if result.status == "interrupted" else status
        failed = (
            line for each in result.cases if not each.passed for line in stressing.lines(each)
        )
        step = _next(result, subject["source"])
        return Reply(result.to_dict(), _summary(result), status, failed, step)
    case = load(subject["source"], subject["passphrase"])
    plan = fa.stress_plan(case, plan=subject["plan"], adapters=settings["adapters"])
    if write_plan:
        fa.write_plan(plan, write_plan, force=force)
        effects = terminal.some(effect.name for effect in plan.effects) or "none"
        text = (
            f"Wrote {write_plan}: {terminal.count(len(plan.faults), 'fault')}; effects: {effects}"
        )
        return Reply(
            {"output": write_plan.absolute(), "plan_hash": plan.hash},
            [text],
            next=next_step.line("stress", subject["source"], "--plan", write_plan),
        )
    subset = {name: subject[name] for name in ("budget", "seed", "pairs")}
    planned = plan.cases(only=settings["only"], **subset)
    if listing:
        rows = [(each.id, each.name, each.category, each.description) for each in planned]
        cases = [
            {"id": c.id, "fault": c.fault, "category": c.category, "description": c.description}
            for c in planned
        ]
        return Reply({"cases": cases, "plan_hash": plan.hash}, terminal.table(rows))
    if len(planned) != 1 or subject["program"]:
        raise invalid("--stdio serves the one case that --only names, and takes no command")
    judged = serve(Gate(case, plan), planned[0], realtime=settings["realtime"])
    terminal.say(stressing.lines(judged), err=True)
    return Exit.SUCCESS if judged.passed else Exit.NO


def _next(result: fa.Stress, source: Path) -> str | None:
    if any(map(stops_the_rest, result.cases)):
        return next_step.line("stress", source, "--root", ".") + "  # once you have a fix"
    return next((next_step.for_case(c.case, c.file) for c in result.cases if c.file), None)


def _progress(case: fa.StressCase, _: int) -> None:
    terminal.say(stressing.lines(case), err=True)


def _summary(result: fa.Stress) -> Iterator[str]:
    yield from (f"not run  {name}" for name in result.not_run)
    passed = f"{len(result.cases) - result.failed:,} of {terminal.count(result.planned, 'case')}"
    ending = "Passed" if result.passed else "Failed"
    ending = "Interrupted" if result.status == "interrupted" else ending
    not_run = f", {len(result.not_run):,} not run" if result.not_run else ""
    yield f"{ending}: {passed} passed{not_run}, in {result.seconds:.1f} s"
    yield from terminal.spending(result.live_calls, result.live_tokens)
    rates = {name: f"{t.passed} of {t.cases}" for name, t in result.categories.items()}
    yield from terminal.fields({**rates, "report": result.reports[-1]})
    if any(map(stops_the_rest, result.cases)):
        yield "The run fails with no fault at all; replay its saved case to see the output."
