"""The tools. Each checks its paths, and makes one call of the library."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

import failarium as fa
from failarium._archive import saved_runs
from failarium._archive.bundle import sealed
from failarium._cases import summaries
from failarium._mcp.calls import Judged, JudgesCase, RunsCase, Tool, ToolContext, optional
from failarium._mcp.pages import InspectTool
from failarium._util import atomic
from failarium._util.errors import invalid
from failarium._workflows.live.fork import Forked, forked
from failarium._workflows.live.result import progress_line
from failarium._workflows.minimize.result import SmallCase, small_case
from failarium._workflows.replay.replay import Replayed, replayed

_CASE = "The path of a .failarium file."
_COMMAND = "What to run in place of the case's command."
_WARM = "Import Python packages once, and fork for each run. The default in minimize and stress."
_JOBS = "How many runs are made at once."


class CaptureTool(Judged):
    """Run a command on a copy of a folder, record its model and tool traffic, and save it all as
    a case. Other tools reach a real provider only if they are given `live`."""

    returns = summaries.Captured

    command: list[str] = Field(description="The program and its arguments. There is no shell.")
    out: str = Field(description="A new .failarium file to write, or a .bundle to seal.")
    root: str = Field(default=".", description="The folder to capture.")
    cwd: str | None = optional("Where in that folder the command runs.")
    env: list[str] | None = optional("Names of the server's variables to pass on and store.")
    secrets: list[str] | None = optional("Names of variables to pass on, but never to store.")
    exclude: list[str] | None = optional("Patterns, in gitignore syntax, of files to leave out.")
    stdin: str | None = optional("The content of standard input.")
    description: str | None = optional("What goes wrong.")
    check: bool | None = optional("Replay it once in a sandbox, and learn what varies.")

    def run(self, call: ToolContext) -> summaries.Captured:
        atomic.check_file(out := call.path(self.out), force=False)
        passphrase = _sealing(out)
        given = self.given("cwd", "env", "secrets", "exclude", "stdin", "description", "check")
        options = {"root": call.path(self.root), "name": out.stem, **given, **self.running(call)}
        case = fa.capture(self.command, **options)
        fa.Archive.write(case, out, passphrase=passphrase)
        return summaries.captured(case, out, sealed=passphrase is not None)


class ImportTool(Tool):
    """Make a case from a production trace: OpenTelemetry, Langfuse, LangSmith, HAR or vcrpy. With
    a command, that is run once offline on the trace's answers, and the case keeps how it ends."""

    returns = summaries.Captured

    trace: str = Field(description="The path of the trace. Its format is recognised.")
    out: str = Field(description="A new .failarium file to write, or a .bundle to seal.")
    run_id: str | None = optional('Which run of several, or "all". Without it, they are listed.')
    command: list[str] | None = optional("The program that made the trace, and its arguments.")
    root: str | None = optional("The folder of that program. By default the server's root.")
    env: list[str] | None = optional("Names of the server's variables to pass on and store.")
    exclude: list[str] | None = optional("Patterns, in gitignore syntax, of files to leave out.")

    def run(self, call: ToolContext) -> summaries.Captured:
        atomic.check_file(out := call.path(self.out), force=False)
        passphrase = _sealing(out)
        case = fa.import_trace(
            call.path(self.trace),
            run=self.run_id,
            root=call.path(self.root or ".") if self.command or self.root else None,
            name=out.stem,
            isolate=call.isolate or None,
            **self.given("command", "env", "exclude"),
        )
        fa.Archive.write(case, out, passphrase=passphrase)
        return summaries.captured(case, out, sealed=passphrase is not None)


class ReplayTool(JudgesCase):
    """Run a case once, offline, and say whether it fails as it did."""

    returns = Replayed

    case: str = Field(description=_CASE)
    command: list[str] | None = optional(_COMMAND)

    def run(self, call: ToolContext) -> Replayed:
        case = call.case(self.case)
        return replayed(fa.replay(case, program=self.command, **self.running(call)))


class MinimizeTool(JudgesCase):
    """Shrink a case to the files, inputs and turns that its failure needs. `out` always holds the
    best case so far, and after a cancellation the same call goes on from there."""

    returns = SmallCase

    case: str = Field(description=_CASE)
    command: list[str] | None = optional(_COMMAND)
    out: str = Field(description="The .failarium file to write.")
    effort: Literal["quick", "full"] | None = optional('"quick" stops at words.')
    max_calls: int | None = optional("Stop after this many runs.")
    flaky: bool | None = optional("The failure shows only in some runs.")
    shrink: list[str] | None = optional("Globs of source files that may be edited too.")
    edit: Literal["none", "files", "all"] | None = optional(
        'What may be edited inside a value. Only "all" rewrites recorded answers.'
    )
    passes_with: str | list[str] | None = optional(
        "A folder of fixed source, or a command. Only cases on which it passes are kept."
    )
    jobs: int | None = optional(_JOBS)
    warm: bool | None = optional(_WARM)

    def run(self, call: ToolContext) -> SmallCase:
        out, fix = call.path(self.out), self.passes_with
        result = fa.minimize(
            call.case(self.case),
            program=self.command,
            out=out,
            passphrase=_passphrase() if sealed.is_sealed(call.path(self.case)) else _sealing(out),
            on_step=lambda step: call.step(f"{step['best']:,} bytes"),
            passes_with=call.path(fix) if isinstance(fix, str) else fix,
            **self.given("effort", "edit", "max_calls", "flaky", "shrink", "jobs", "warm"),
            **self.running(call),
        )
        return small_case(result)


class _ExperimentTool(JudgesCase):
    case: str | None = optional("The path of a .failarium file, or of a saved run.")
    command: list[str] | None = optional("A plain command to capture first, in place of a case.")
    jobs: int | None = optional(_JOBS)
    warm: bool | None = optional(_WARM)
    out: str | None = optional("A new folder for the evidence. By default one in .failarium/runs.")

    def subject(self, call: ToolContext) -> dict[str, Any]:
        if self.case is not None:
            return {"case": call.case(self.case), "program": self.command}
        if not self.command:
            raise invalid("give a case or a command")
        return {"case": self.command}

    def trying(self, call: ToolContext, kind: saved_runs.RunKind) -> dict[str, Any]:
        out = call.storage(kind, self.case, self.out)

        def on_trial(at: fa.TrialProgress) -> None:
            saved = f", saved in {out}" if out else ""
            call.step(f"{at.stage}: {at.done:,} of {at.planned:,}{saved}")

        return {
            **self.given("jobs", "warm"),
            **self.running(call),
            "out": out,
            "on_trial": on_trial,
        }


class RepeatTool(_ExperimentTool):
    """Run a case a fixed number of times, and count target seen, not seen and inconclusive, with
    an exact interval for the rate. Each trial is saved as it ends."""

    returns = fa.Run

    trials: int | None = optional("How many. By default 10.")
    root: str = Field(default=".", description="The folder in which a command is captured.")

    def run(self, call: ToolContext) -> fa.Run:
        options = {**self.subject(call), **self.given("trials")}
        return fa.repeat(root=call.path(self.root), **options, **self.trying(call, "repeat"))


class _SwappingTool(_ExperimentTool):
    trials: int | None = optional("By default, sized from the measured rate of the failure.")
    sources: list[str] | None = optional("Globs of more files that are source, and are swapped.")
    inputs: list[str] | None = optional("Globs of files that are inputs, which the case keeps.")
    exclude: list[str] | None = optional("Globs of files to pass over.")

    def trying(self, call: ToolContext, kind: saved_runs.RunKind) -> dict[str, Any]:
        return {
            **self.given("trials", "sources", "inputs", "exclude"),
            **super().trying(call, kind),
        }


class BisectTool(_SwappingTool):
    """Find the commit that brought a failure in, by running each commit's source on the case's
    inputs and traffic. Only the status "found" names one. The repository is only read."""

    returns = fa.Bisection

    good: str = Field(description="A revision without the failure.")
    bad: str | None = optional("A later revision with it. By default HEAD.")
    repo: str = Field(default=".", description="The repository, or its folder that the case holds.")
    package: str | None = optional("Search this package's releases. `good` and `bad` are versions.")
    threshold: int | None = optional("How many failures make a commit bad. By default 1.")

    def run(self, call: ToolContext) -> fa.Bisection:
        options = {**self.subject(call), **self.given("good", "bad", "threshold", "package")}
        return fa.bisect(repo=call.path(self.repo), **options, **self.trying(call, "bisect"))


class VerifyFixTool(_SwappingTool):
    """Run a case with the source from a folder and with its own inputs and traffic. Only the
    status "not_seen" is a pass, and it bounds the failure's rate without proving it to be 0. A
    saved run as `case` is the baseline. With a case, `command` is the fix's new command."""

    returns = fa.Verification

    root: str = Field(default=".", description="The folder that holds the fix.")
    before: str | None = optional("For a plain command: the folder without the fix.")
    baseline_trials: int | None = optional("By default 10, or 50 if the failure is flaky.")
    env: dict[str, str | None] | None = optional("Other values of variables, for the fix.")
    allow_change: dict[str, str] | None = optional(
        "The reason for each change besides source, by field: command, inputs, prompt, "
        "environment, timeout, concurrency, output, or a glob of input files."
    )

    def run(self, call: ToolContext) -> fa.Verification:
        options = self.given("baseline_trials", "env", "allow_change")
        if self.case is None:
            options |= self.subject(call)
        else:
            options |= {"case": call.read(self.case), "command": self.command}
        before = None if self.before is None else call.path(self.before)
        options |= {"root": call.path(self.root), "before": before}
        return fa.verify_fix(**options, **self.trying(call, "verify-fix"))


class StressTool(RunsCase):
    """Inject faults into a case's recorded traffic, one at a time, and say which ones the program
    does not survive. Each failing run is saved as a case, beside the reports."""

    returns = fa.Stress

    case: str = Field(description="The path of a .failarium file, or of an InfernoSIM incident.")
    plan: str | None = optional("A YAML plan. By default, faults are derived from the recording.")
    command: list[str] | None = optional(_COMMAND)
    root: str | None = optional("A folder whose files replace the case's.")
    only: list[str] | None = optional('Run just these: ids of faults or cases, or "baseline".')
    budget: int | None = optional("Run at most this many cases.")
    pairs: int | None = optional("Also try up to this many pairs of faults.")
    seed: int | None = optional("Picks the cases within the budget, and the pairs.")
    jobs: int | None = optional(_JOBS)
    warm: bool | None = optional(_WARM)
    out: str | None = optional("A new folder for the reports. By default one in .failarium/runs.")

    def run(self, call: ToolContext) -> fa.Stress:
        source = call.path(self.case)
        for entry in source.iterdir() if source.is_dir() else ():
            call.path(entry)
        paths = {name: call.path(given) for name, given in self.given("plan", "root").items()}
        if out := call.storage("stress", self.case, self.out):
            atomic.check_folder(out)
        return fa.stress(
            source,
            program=self.command,
            report_dir=out,
            on_case=lambda case, planned: call.step(f"{case.name}, one of {planned:,} cases"),
            **{**paths, **self.given("only", "budget", "pairs", "seed", "jobs", "warm")},
            **self.running(call),
        )


class ForkTool(JudgesCase):
    """Replay a case up to a turn, go on with the real model, and save that as a new case. `live`
    must be given, and bounds the paid calls."""

    returns = Forked

    case: str = Field(description=_CASE)
    at: int = Field(description="The first turn to ask anew, counted from 1.")
    out: str = Field(description="The .failarium file to write.")
    command: list[str] | None = optional(_COMMAND)
    model: str | None = optional("Another model of the same provider to ask.")
    root: str | None = optional("A folder to take the source and the prompts from.")
    warm: bool | None = optional(_WARM)

    def run(self, call: ToolContext) -> Forked:
        out = call.path(self.out)
        result = fa.fork(
            call.case(self.case),
            at=self.at,
            program=self.command,
            model=self.model,
            root=None if self.root is None else call.path(self.root),
            out=out,
            passphrase=_passphrase() if sealed.is_sealed(call.path(self.case)) else _sealing(out),
            **self.given("warm"),
            **self.running(call),
        )
        return forked(result)


class BlameTool(JudgesCase):
    """Find the turn after which a failure became likely, and the sentence, message, tool result or
    tool definition that caused it, by asking the real model. `live` must be given, and bounds the
    paid calls. The same call goes on from the samples that it has."""

    returns = fa.Blame

    case: str = Field(description=_CASE)
    command: list[str] | None = optional(_COMMAND)
    at: int | None = optional("Look only at this turn's request.")
    jobs: int | None = optional(_JOBS)
    warm: bool | None = optional(_WARM)
    out: str | None = optional("A folder for the samples. By default one in .failarium/blame.")

    def run(self, call: ToolContext) -> fa.Blame:
        case, out = call.case(self.case), None if self.out is None else call.path(self.out)
        if out is None and not sealed.is_sealed(call.path(self.case)):
            call.path(saved_runs.STORAGE)
            out = call.path(saved_runs.blame_place(case.id, call.root))
        return fa.blame(
            case,
            program=self.command,
            out=out,
            on_sample=lambda at: call.step(progress_line(at)),
            **self.given("at", "jobs", "warm"),
            **self.running(call),
        )


class CompareTool(Tool):
    """Show how two cases, saved runs or trials differ: output, rates, files, variables, and the
    first exchange at which the traffic differs. Nothing is run."""

    returns = fa.Comparison
    read_only = True

    first: str = Field(description="The path of a case, or of a saved run.")
    second: str | None = optional("Another. Without it, a pass and a failure of the first run.")
    first_trial: int | None = optional("Its index, counted from 0.")
    second_trial: int | None = optional("Its index, counted from 0.")

    def run(self, call: ToolContext) -> fa.Comparison:
        first, second = call.read(self.first), call.read(self.second) if self.second else None
        return fa.compare(first, second, trials=(self.first_trial, self.second_trial))


class BundleTool(Tool):
    """Encrypt a case or a folder into one file, or open such a bundle into a folder. The
    passphrase is the server's FAILARIUM_PASSPHRASE, and never an argument."""

    returns = summaries.Bundled

    source: str = Field(description="What to seal, or the bundle to open.")
    out: str = Field(description="The file or folder to write. It must not exist.")
    action: Literal["seal", "open"] = "seal"

    def run(self, call: ToolContext) -> summaries.Bundled:
        source, out = call.path(self.source), call.path(self.out)
        files: Sequence[Path] = ()
        if self.action == "seal":
            fa.bundle.seal(source, out, _passphrase())
        else:
            files = fa.bundle.unseal(source, out, _passphrase())
        return summaries.bundled(source, out, files)


def _sealing(out: Path) -> str | None:
    """The passphrase, if the name of `out` says that it is sealed."""
    if out.suffix not in sealed.SUFFIXES:
        return None
    sealed.for_sealing(passphrase := _passphrase())
    return passphrase


def _passphrase() -> str:
    if not (value := os.environ.get(sealed.VARIABLE)):
        raise invalid(f"a passphrase is needed; set {sealed.VARIABLE} for the server")
    return value


TOOLS: dict[str, type[Tool]] = {
    "capture": CaptureTool,
    "import_trace": ImportTool,
    "replay": ReplayTool,
    "repeat": RepeatTool,
    "compare": CompareTool,
    "bisect": BisectTool,
    "minimize": MinimizeTool,
    "verify_fix": VerifyFixTool,
    "stress": StressTool,
    "fork": ForkTool,
    "blame": BlameTool,
    "bundle": BundleTool,
    "inspect": InspectTool,
}
