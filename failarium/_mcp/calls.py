"""What every tool has: checked arguments, paths that stay in the root, and its progress."""

import os
from pathlib import Path
from typing import Any, ClassVar, Literal

import attrs
from pydantic import BaseModel, ConfigDict, Field, model_validator

from failarium._archive import Archive, saved_runs
from failarium._archive.bundle import sealed
from failarium._model import decode
from failarium._model.case import Case
from failarium._model.predicates import Predicate
from failarium._util.errors import invalid
from failarium._workflows.experiments.run_result import Run


@attrs.define(kw_only=True)
class ToolContext:
    """One call of a tool. Its work runs in a thread, and the server watches `progress`."""

    root: Path
    isolate: bool
    progress: tuple[int, str] = (0, "")
    """How many steps are done, and the latest."""

    def path(self, given: str | Path) -> Path:
        """Where `given` leads from the root, links followed, if that is inside the root."""
        if "\0" in str(given):
            raise invalid(f"{given!r} is not a path")
        if not (place := Path(os.path.realpath(self.root / given))).is_relative_to(self.root):
            raise invalid(f"{given} leads outside the server's root, {self.root}")
        return place

    def case(self, given: str) -> Case:
        found = self.read(given)
        return found.case if isinstance(found, Run) else found

    def read(self, given: str) -> Case | Run:
        if not (place := self.path(given)).is_dir():
            return Archive.read(place)
        for part in (saved_runs.CASE, saved_runs.CONTENT, saved_runs.TRIALS):
            self.path(place / part)
        return Run.read(place)

    def storage(self, kind: str, source: str | None, out: str | None) -> Path | None:
        """Where to save evidence. What was sealed is not written out plain unless asked."""
        if out is not None:
            return self.path(out)
        if source is not None and sealed.is_sealed(self.path(source)):
            return None
        self.path(saved_runs.STORAGE / "runs")
        self.path(saved_runs.STORAGE)
        return saved_runs.new_place(kind, self.root)

    def step(self, message: str) -> None:
        self.progress = self.progress[0] + 1, message


_LIBRARY_NAMES = {
    "program": "command",
    "report_dir": "out",
    "source": "case",
    "path": "trace",
    "run": "run_id",
}


class Tool(BaseModel):
    """A tool's arguments. The docstring of a subclass is what clients are told of the tool."""

    model_config = ConfigDict(extra="forbid", strict=True, hide_input_in_errors=True)

    returns: ClassVar[type]
    read_only: ClassVar[bool] = False

    @model_validator(mode="before")
    @classmethod
    def _by_own_names(cls, given: Any) -> Any:
        """Take an argument by the name that it has in the library, too."""
        if not isinstance(given, dict):
            return given
        fields = cls.model_fields
        free = {n: own for n, own in _LIBRARY_NAMES.items() if own in fields and own not in given}
        return {name if name in fields else free.get(name, name): v for name, v in given.items()}

    def run(self, call: ToolContext) -> object:
        raise NotImplementedError

    def given(self, *names: str) -> dict[str, Any]:
        """Those of these arguments that have a value, so that the library's defaults hold."""
        return {name: value for name in names if (value := getattr(self, name)) is not None}


def optional(description: str) -> Any:
    return Field(default=None, description=description)


class Judged(Tool):
    """The arguments of every tool that runs a program."""

    predicate: dict[str, Any] | None = optional(
        "What counts as the failure; by default the case's own, or its captured error. One of "
        '{"kind": "nonzero_exit"}, {"kind": "exit_code", "code": 1}, {"kind": "timed_out"}, '
        '{"kind": "contains", "stream": "stderr", "text": "KeyError"}, '
        '{"kind": "matches", "stream": "stdout", "pattern": "RE2"}, '
        '{"kind": "failed_test", "name": "tests/test_a.py::test_b"} for a command that writes '
        'JUnit or NUnit XML to {test_report}, {"kind": "all" or "any", "parts": [...]} and '
        '{"kind": "not", "part": {...}}.'
    )
    timeout: float | None = optional("Seconds for each run.")
    isolate: bool = Field(default=False, description="Run in a sandbox with no network.")
    clock: bool | None = optional("For a capture, store the time. For a later run, start at it.")

    checkpoint: str | None = optional(
        "Text that the program prints to stdout once its real check has run, pass or fail."
    )
    adapters: list[dict[str, Any]] | None = optional(
        'Endpoints to treat as tools, such as {"host": "pay.internal", "path": "/refunds"}.'
    )

    ignore: list[str] | None = optional(
        "What varies from run to run: names of fields, /patterns/, or URLs of side traffic."
    )

    def running(self, call: ToolContext) -> dict[str, Any]:
        """The arguments that have the library's own names, as it takes them."""
        options = self.given("timeout", "clock", "checkpoint", "adapters", "ignore")
        options["isolate"] = self.isolate or call.isolate or None
        if self.predicate is not None:
            options["predicate"] = decode.decode(
                self.predicate,
                Predicate,  # type: ignore[type-abstract]
                what="the predicate",
                code="validation_error",
                converter=decode.strict_converter(forbid_extra_keys=True),
            )
        return options


class RunsCase(Judged):
    """The arguments of `fa.RunOptions`."""

    matching: Literal["strict", "loose"] | None = optional(
        '"loose" lets requests to a model differ from the recorded ones.'
    )
    finish: bool | None = optional("Past the end of the tape, close with a stand-in answer.")
    live: int | None = optional("Ask the real model what the tape lacks, at most this many times.")
    live_hosts: list[str] | None = optional("More hosts that a live run may ask.")
    safe_tools: list[str] | None = optional("Tools and URLs that a live run may call for real.")
    realtime: bool | None = optional("Let recorded answers take as long as they did.")
    max_output: int | None = optional("Bytes allowed in each stream of a run.")
    rebuild: bool | None = optional("Install the captured Python and packages, and run on those.")
    packages: list[str] | None = optional('Rebuild with other versions, such as "openai==2.24.0".')

    def running(self, call: ToolContext) -> dict[str, Any]:
        names = "matching", "finish", "realtime", "max_output", "rebuild", "packages"
        return super().running(call) | self.given(*names, "live", "live_hosts", "safe_tools")


class JudgesCase(RunsCase):
    """The arguments of `fa.VerdictOptions`."""

    healthy_exits: list[int] | None = optional("The exit codes of a run that went well.")
    inconclusive_exits: list[int] | None = optional("The exit codes that mean: cannot tell.")

    def running(self, call: ToolContext) -> dict[str, Any]:
        return super().running(call) | self.given("healthy_exits", "inconclusive_exits")
