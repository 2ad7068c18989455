"""Saving a case for each failing test."""

import hashlib
import os
import re
import sys
import warnings
from collections.abc import Generator
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import attrs
import pytest

import failarium as fa
from failarium._archive import SUFFIX
from failarium._cases.remove_secrets import withhold
from failarium._cases.snapshot import pattern_for
from failarium._model.judge import Judge
from failarium._model.test_report import PLACEHOLDER
from failarium._workflows.capture.record import Recording

_LEAST_TIMEOUT, _PATIENCE = 60, 10
_NAME_LENGTH = 100


class Saving:
    """Records each test as it runs, since a model may not answer the same way twice."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._folder = config.invocation_params.dir / config.getoption("failarium_save")
        self._block = ExitStack()
        self._running: Recording | None = None
        self._ended: Recording | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        if isinstance(item, pytest.Function):
            secrets = self._config.getini("failarium_secrets")
            self._running = self._block.enter_context(fa.record(secrets=secrets))
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            self._ended = self._stop()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        self._stop()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        recording, self._ended = self._ended, None
        if recording is not None and report.failed:
            try:
                with _quietly():
                    told = self._save(item, recording, report.duration)
            except fa.FailariumError as error:
                told = f"no case was saved: {error}"
            report.sections.append(("failarium", told))
        return report

    def _stop(self) -> Recording | None:
        with _quietly():
            self._block.close()
        recording, self._running = self._running, None
        return recording

    def _save(self, item: pytest.Item, recording: Recording, seconds: float) -> str:
        config, root = self._config, self._config.rootpath
        name = _name(item.nodeid)
        command = [sys.executable, "-m", "pytest", item.nodeid, f"--junitxml={PLACEHOLDER}"]
        command += ["--rootdir=.", *(["-c", str(config.inipath)] if config.inipath else [])]
        played = [f"!*{SUFFIX}"] if item.get_closest_marker("failarium") else []
        options: dict[str, Any] = {
            "root": root,
            "env": [*config.getini("failarium_env"), *{"PYTHONPATH"} & os.environ.keys()],
            "secrets": config.getini("failarium_secrets"),
            "exclude": [*played, *pattern_for(self._folder, root)],
            "timeout": max(_LEAST_TIMEOUT, round(_PATIENCE * seconds)),
            "predicate": fa.failed_test(item.nodeid),
            "name": name,
        }
        if recording.case.tape:
            with fa.record(command=command, **options) as files:
                pass
            case = attrs.evolve(files.case, tape=recording.case.tape)
            case = withhold(case, {}, recording._redactor.learned)
            outcome = fa.replay(case).outcome
            case = attrs.evolve(case, expected=attrs.evolve(outcome, traffic=fa.Traffic()))
        else:  # Any traffic took a way that only a capture sees.
            case = fa.capture(command, **options)
            outcome = case.expected
        told = "; but the test did not fail when it ran alone in the case"
        if Judge()(case, outcome).verdict is fa.Verdict.SEEN:
            case, told = attrs.evolve(case, predicate=_pinned(item.nodeid, outcome)), ""
        return f"saved {fa.Archive.write(case, self._folder / (name + SUFFIX), force=True)}{told}"


def _pinned(test: str, outcome: fa.Outcome) -> fa.Predicate:
    """The test failing as it did here, so that minimizing cannot trade that for another way."""
    assert outcome.report is not None
    line = outcome.report.named(test)[0].message.partition("\n")[0]
    masked = fa.Outcome(exit_code=1, stderr=line).signature.error
    steady = os.path.commonprefix([line, masked])  # noqa: RUF071
    return fa.failed_test(test, message=steady or None)


def _name(test: str) -> str:
    """Readable, and with a hash since two ids may read alike once they are fit for a file."""
    digest = hashlib.sha256(test.encode(errors="replace")).hexdigest()[:8]
    words = re.findall(r"[A-Za-z0-9_]+", test.rpartition(".py::")[2])
    return f"{'-'.join(words)[:_NAME_LENGTH]}-{digest}"


def _quietly() -> AbstractContextManager[Any]:
    """A warning of ours must not fail a test in a project that makes errors of warnings."""
    return warnings.catch_warnings(action="ignore", category=fa.FailariumWarning)
