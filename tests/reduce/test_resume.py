"""A reduction that is cut short loses no answer."""

import json
import re
import signal
import subprocess
import sys
from functools import partial

import pytest

import failarium as fa
from support.tools import refused

LOG = "".join(f"event {n} happened\n" for n in range(300))

SCRIPT = """
import json, os, sys, failarium as fa

accepted = []

def fails(text):
    if len(accepted) == 3 and os.environ["SIGNAL"]:
        os.kill(os.getpid(), int(os.environ["SIGNAL"]))
    with open("paid", "a") as paid:
        print(json.dumps(text), file=paid)
    return "event 41 " in text and "event 207 " in text

log = open("log").read()
result = fa.reduce(log, fails, journal="journal", on_best=lambda best: accepted.append(best))
print(json.dumps([result.status, result.value, result.rate.runs]))
"""


def has(needle, text):
    return needle in text


class Contains:
    def __init__(self, needle):
        self.needle, self.calls = needle, 0

    def __call__(self, text):
        self.calls += 1
        return self.needle in text


def by_closure(needle):
    asked = []
    return lambda text: asked.append(text) or needle in text


def by_pattern(needle):
    return re.compile(needle).search


def by_source(needle):
    return eval(f"lambda text: {needle!r} in text")


MAKERS = [Contains, by_closure, by_pattern, by_source, partial(partial, has)]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_rerun_after_a_signal_repeats_no_call(stop, tmp_path, monkeypatch):
    def run(number):
        monkeypatch.setenv("SIGNAL", number)
        command = [sys.executable, "-c", SCRIPT]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    (tmp_path / "log").write_text(LOG)

    first = run(str(stop.value))
    status, value, checks = json.loads(run("").stdout)

    paid = (tmp_path / "paid").read_text().splitlines()[:-checks]
    assert first.returncode == -stop or json.loads(first.stdout)[0] == "interrupted"
    assert (status, value) == ("minimal", "event 41 event 207 ")
    assert len(paid) == len(set(paid))


@pytest.mark.parametrize("make", MAKERS)
def test_a_larger_budget_goes_on_where_the_last_one_ended(make, tmp_path):
    options = {"journal": tmp_path / "journal"}
    whole = fa.reduce(LOG, make("event 41 "))

    first = fa.reduce(LOG, make("event 41 "), max_calls=10, **options)
    second = fa.reduce(LOG, make("event 41 "), **options)

    assert (second.value, second.curve, second.status) == (whole.value, whole.curve, "minimal")
    assert second.reused == first.calls - first.rate.runs
    assert second.calls == whole.calls - second.reused


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize(("log", "needle"), [(LOG, "event 4"), (LOG + "more", "event 41 ")])
def test_a_journal_for_another_input_or_predicate_is_not_used(make, log, needle, tmp_path):
    fa.reduce(LOG, make("event 41 "), journal=tmp_path / "journal")

    with pytest.warns(fa.FailariumWarning, match="another input or predicate"):
        result = fa.reduce(log, make(needle), journal=tmp_path / "journal")

    assert (result.value, result.reused) == (needle, 0)


def test_a_change_that_the_journal_cannot_see_is_caught_by_the_fresh_runs(tmp_path):
    needle = tmp_path / "needle"

    def run(text):
        needle.write_text(text)
        return fa.reduce(LOG, lambda log: needle.read_text() in log, journal=tmp_path / "journal")

    assert run("event 41 ").status == "minimal"
    assert run("event 99 ").status == "flaky"
    assert run("event 99 ").value == "event 99 "


def test_half_a_line_costs_only_that_answer(tmp_path):
    journal = tmp_path / "journal"
    fa.reduce(LOG, Contains("event 41 "), journal=journal)
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:9])[:-20])

    assert fa.reduce(LOG, Contains("event 41 "), journal=journal).reused == 7
    assert all(map(json.loads, journal.read_text().splitlines()))


def test_a_file_that_is_no_journal_is_left_alone(tmp_path):
    (tmp_path / "thesis").write_text("years of work")

    with refused("conflict_error"):
        fa.reduce(LOG, Contains("event"), journal=tmp_path / "thesis")
    with refused("io_error"):
        fa.reduce(LOG, Contains("event"), journal=tmp_path / "no" / "folder")

    assert (tmp_path / "thesis").read_text() == "years of work"
