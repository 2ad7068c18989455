"""A folder of cases as regression tests."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

import failarium as fa
from failarium._archive import find
from failarium._cases.swap_source import Roles
from failarium._runner.run import NO_COMMAND
from failarium._workflows.experiments.experiment import Experiment, check_failure
from failarium._workflows.experiments.fixed_case import FixedCase

_TAIL = 2000


class Regressions:
    def __init__(self, config: pytest.Config) -> None:
        here = config.invocation_params.dir
        asked = [(here / name).resolve() for name in config.getoption("failarium_cases") or ()]
        usual = [folder.resolve() for folder in config.getini("failarium_cases")]
        try:
            self._cases = {path for f in asked + usual for path in find(f, recursive=True)}
        except fa.FailariumError as error:
            raise pytest.UsageError(f"failarium: {error}") from error
        if not str(trials := config.getini("failarium_trials")).isdecimal() or not int(trials):
            raise pytest.UsageError(f"failarium_trials is a whole number from 1 up, not {trials!r}")
        self._folders = {parent for path in self._cases for parent in path.parents}
        # Whoever names the tests to run wants those, and not the project's usual cases as well.
        for folder in asked + usual * (config.args_source is not pytest.Config.ArgsSource.ARGS):
            if not any(folder.is_relative_to((here / given).resolve()) for given in config.args):
                config.args.append(str(folder))

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Hidden folders are passed over as a rule, but not on the way to a case."""
        hidden = collection_path.name.startswith(".")
        return False if hidden and collection_path.resolve() in self._folders else None

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.File | None:
        if file_path.parent.resolve() / file_path.name not in self._cases:
            return None
        return CaseFile.from_parent(parent, path=file_path)


class CaseFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield CaseTest.from_parent(self, name=self.config.getoption("failarium_expect"))


class CaseTest(pytest.Item):
    def runtest(self) -> None:
        # Our warnings may explain a failure, but must not cause one where warnings are errors.
        ours = fa.FailariumWarning
        with warnings.catch_warnings(record=True, action="always", category=ours) as notes:
            try:
                case = fa.Archive.read(self.path)
                if case.command == (NO_COMMAND,):
                    pytest.skip("it was recorded with no command; play it with the failarium mark")
                complaint = self._fixed(case) if self.name == "fixed" else self._reproduced(case)
            except fa.FailariumError as error:
                complaint = str(error)
        if complaint:
            raise _CaseError("\n".join([complaint, *(f"note: {n.message}" for n in notes)]))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        own = isinstance(excinfo.value, _CaseError)
        return str(excinfo.value) if own else super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.name} is {self.name}"

    def _fixed(self, case: fa.Case) -> str | None:
        """As `verify_fix`, less the baseline: the old source need not run for ever."""
        setting, trials = self.config.getini, int(self.config.getini("failarium_trials"))
        root = self.config.rootpath / setting("failarium_root")
        check_failure(case, None)
        roles = Roles.of(setting("failarium_sources"), setting("failarium_inputs"))
        isolate = self.config.getoption("failarium_isolate") or None
        finish = self.config.getoption("failarium_finish")
        experiment = Experiment.of(
            {"healthy_exits": [0], "isolate": isolate, "finish": finish},
            matching="loose",
            homes=[root],
        )
        fixed = FixedCase.of(case, root, (), roles, None)
        experiment = experiment.changing(case)
        candidate = fixed.completed(experiment, trials)
        run = experiment.sample(candidate.case, lambda _: trials)._unless_interrupted()
        if run.seen:
            return _told(
                f"the failure showed in {run.seen} of {trials} trials", run, fa.Verdict.SEEN
            )
        return _inconclusive(run)

    def _reproduced(self, case: fa.Case) -> str | None:
        trials = int(self.config.getini("failarium_trials"))
        isolate = self.config.getoption("failarium_isolate") or None
        run = fa.repeat(case, trials=trials, isolate=isolate)._unless_interrupted()
        if run.seen:
            return None
        return _inconclusive(run) or _told("the failure did not show", run, fa.Verdict.NOT_SEEN)


class _CaseError(Exception):
    pass


def _inconclusive(run: fa.Run) -> str | None:
    if run.inconclusive:
        return _told(f"inconclusive: {run._doubts()[0]}", run, fa.Verdict.INCONCLUSIVE)
    return None if run.status == "complete" else "inconclusive: the output passed its limit"


def _told(headline: str, run: fa.Run, verdict: fa.Verdict) -> str:
    trial = next(trial for trial in run.trials if trial.verdict is verdict)
    outcome = run.outcome(trial.index)
    tail = outcome.stream("stderr").read(-_TAIL) or outcome.stream("stdout").read(-_TAIL)
    return f"{headline}\ntrial {trial.index}: {trial.ended}\n{tail.decode(errors='replace')}"
