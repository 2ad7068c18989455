import json
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import attrs
import pytest

import failarium as fa
from support.experiments import comma_case, shell
from support.tools import REPOSITORY, alive, cli, cli_json, refused, wait_until

MIXED = """echo "trial $FAILARIUM_TRIAL"
case $FAILARIUM_TRIAL in 1|4|7) exit 1;; 2) exit 125;; 3) exit 2;; esac"""
VECTORS = REPOSITORY / "spec" / "vectors" / "saved-runs-v1"


def counts(run):
    return run.seen, run.not_seen, run.inconclusive


def test_three_verdicts_are_counted_apart_and_the_rate_has_an_exact_interval():
    run = fa.repeat(shell(MIXED), trials=11, inconclusive_exits=[125])

    assert (run.status, counts(run), run.rate) == ("complete", (3, 7, 1), fa.Rate(hits=3, runs=10))
    assert run.interval == pytest.approx((0.06674, 0.65245), abs=1e-5)
    assert run.outcome(4).stdout == b"trial 4\n"
    assert pickle.loads(pickle.dumps(run)).outcome(4).stdout == b"trial 4\n"


def test_with_healthy_exits_another_crash_is_inconclusive():
    run = fa.repeat(shell(MIXED), trials=4, healthy_exits=[0, 125])

    assert [trial.doubt and trial.doubt.kind for trial in run.trials][2:] == [None, "other_failure"]


@pytest.mark.slow
def test_jobs_and_an_executor_give_the_same_trials_in_order():
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as executor:
        runs = [fa.repeat(shell(MIXED), **how) for how in ({}, {"jobs": 4}, {"executor": executor})]

    assert len({tuple((t.index, t.verdict, t.stdout) for t in run.trials) for run in runs}) == 1


def test_a_plain_command_is_captured_and_fails_by_any_exit_but_zero(project, monkeypatch):
    monkeypatch.setenv("BAD", "2")
    root = project({"main.sh": '[ "$FAILARIUM_TRIAL" != "$BAD" ] || exit 9'})

    run = fa.repeat(["sh", "main.sh"], root=root, trials=4, capture={"env": ["BAD"]})

    assert counts(run) == (1, 3, 0)


def test_a_function_can_be_the_program_and_the_predicate():
    run = fa.repeat(
        shell(""), trials=2, program=lambda _: 7, predicate=lambda o: o.stdout == b"7\n"
    )

    assert counts(run) == (2, 0, 0)


def test_a_timeout_and_too_much_output_are_never_a_match():
    anything = fa.stdout_contains("y")

    hung = fa.repeat(shell("echo y; sleep 60"), trials=1, timeout=0.1, predicate=anything)
    flood = fa.repeat(shell("yes"), trials=1, max_output=50_000, predicate=anything)

    assert [run.trials[0].doubt.kind for run in (hung, flood)] == ["timeout", "overflow"]
    assert hung.to_dict()["rate"] == {"hits": 0, "runs": 0, "estimate": None}


def test_only_distinct_output_counts_towards_the_total_limit():
    assert fa.repeat(shell("echo the same"), trials=5, max_total_output=20).status == "complete"

    run = fa.repeat(shell(MIXED), max_total_output=20)

    assert (run.status, len(run.trials)) == ("limit", 3)


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_run_that_is_killed_can_be_read_as_far_as_it_got(tmp_path, stop):
    pid, out = tmp_path / "pid", tmp_path / "run"
    script = f"[ $FAILARIUM_TRIAL = 3 ] || exit 1\necho $$ > {pid}.new; mv {pid}.new {pid}\n"
    fa.Archive.write(shell(script + f"while [ -e {pid} ]; do sleep 0.05; done"), tmp_path / "case")
    command = [sys.executable, "-m", "failarium", "repeat", tmp_path / "case", "--out", out]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        wait_until(pid.exists)
        process.send_signal(stop)
    if stop == signal.SIGINT:
        assert (process.returncode, alive(pid.read_text().strip())) == (130, False)
    pid.unlink()

    run = fa.Run.read(out)

    assert run.status == ("interrupted" if stop == signal.SIGINT else "unfinished")
    assert (counts(run), run.planned) == ((3, 0, 0), 10)


def test_a_saved_run_reads_back_equal_and_is_owner_only(tmp_path):
    run = fa.repeat(shell(MIXED), trials=3, out=tmp_path / "run")

    assert fa.Run.read(tmp_path / "run") == run
    assert run.path.stat().st_mode & 0o077 == 0
    with refused("conflict_error"):
        fa.repeat(shell(MIXED), out=run.path)


def _edit(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


DAMAGE = {
    "output": (lambda run: next(run.glob("content/*")).write_text("trial 9\n"), "integrity_error"),
    "lost trial": (lambda run: (run / "trials/000000.json").unlink(), "integrity_error"),
    "case": (
        lambda run: fa.Archive.write(shell(""), run / "case.failarium", force=True),
        "integrity_error",
    ),
    "version": (lambda run: _edit(run / "run.json", format_version=2), "format_error"),
    "verdict": (lambda run: _edit(run / "trials/000000.json", verdict="fixed"), "format_error"),
    "path as hash": (
        lambda run: _edit(run / "trials/000000.json", stdout={"sha256": "../run.json", "size": 1}),
        "format_error",
    ),
    "no header": (lambda run: (run / "run.json").unlink(), "validation_error"),
}


@pytest.mark.parametrize(("damage", "code"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_run_is_refused(tmp_path, damage, code):
    damage(fa.repeat(shell(MIXED), trials=1, out=tmp_path / "run").path)

    with refused(code):
        fa.Run.read(tmp_path / "run").outcome(0)


def test_runs_saved_by_the_first_release_still_open():
    run = fa.Run.read(VECTORS / "verify-fix" / "baseline")
    killed = fa.Run.read(VECTORS / "killed")
    outcome = run.outcome(0)

    assert (run.status, counts(run), counts(killed)) == ("complete", (2, 0, 0), (1, 0, 1))
    assert (killed.status, killed.outcome(1).timed_out) == ("unfinished", True)
    assert killed.outcome(0).report.named("adds")[0].result == "failed"
    assert ([call.tool for call in outcome.calls], len(outcome.traffic.tape)) == (
        ["lookup_order"],
        2,
    )
    assert run.case.target()(outcome) is fa.Verdict.SEEN
    assert [(i.kind, i.status) for i in fa.inventory(VECTORS).items] == [
        ("repeat", "unfinished"),
        ("verify-fix", "complete"),
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"trials": 0},
        {"trials": 100_001},
        {"jobs": 0},
        {"max_output": 0},
        {"healthy_exits": 0},
        {"healthy_exits": [0, 3], "inconclusive_exits": [3]},
        {"checkpoint": ""},
        {"capture": {"env": ["A"]}},
    ],
    ids=str,
)
def test_bad_options_are_refused_before_anything_is_saved(tmp_path, options):
    with refused("validation_error"):
        fa.repeat(shell(""), out=tmp_path / "run", **options)

    assert not (tmp_path / "run").exists()


def test_every_operation_inherits_a_checkpoint_even_under_another_predicate(tmp_path):
    script = "grep -q keep input.txt && echo checked\nexit 1"
    case = shell(script, {"input.txt": "drop\nkeep\n"}, checkpoint="checked")
    case = fa.Archive.read(fa.Archive.write(case, tmp_path / "case"))
    skipping = attrs.evolve(case, files={**case.files, "input.txt": ""})

    small = fa.minimize(case, predicate=fa.nonzero_exit(), effort="quick").case

    assert (small.files["input.txt"].strip(), small.checkpoint) == (b"keep", case.checkpoint)
    assert fa.replay(skipping).doubts == ("it missed the checkpoint stdout_contains('checked')",)
    assert counts(fa.repeat(skipping, trials=1, predicate=lambda _: True)) == (0, 0, 1)


def test_a_hang_after_the_checkpoint_can_be_the_failure():
    case = shell("echo checked; sleep 60", predicate=fa.timed_out(), checkpoint="checked")

    assert case.target()(attrs.evolve(fa.replay(case, timeout=0.05).outcome, stdout="checked")) is (
        fa.Verdict.SEEN
    )


def test_capture_warns_of_a_checkpoint_that_its_own_run_missed(project):
    with pytest.warns(fa.FailariumWarning, match="missed the checkpoint"):
        fa.capture(["false"], root=project({}), checkpoint="checked")


@pytest.mark.slow
def test_the_command_saves_by_default_where_git_does_not_look(project):
    root = project({"main.sh": MIXED})

    data = cli_json("repeat", "--expect", "not-seen", "--", "sh", "main.sh", cwd=root, status=3)
    shown = cli("runs", "show", data["path"], "--trial", "4")

    assert data == fa.Run.read(data["path"]).to_dict()
    assert (data["seen"], (root / ".failarium/.gitignore").read_text()) == (5, "*\n")
    assert "trial 4" in shown.stdout


@pytest.mark.slow
def test_a_sealed_case_leaves_no_plain_evidence_unless_asked(tmp_path, monkeypatch):
    monkeypatch.setenv("FAILARIUM_PASSPHRASE", "twelve bytes or more")
    fa.Archive.write(comma_case(), tmp_path / "case", passphrase="twelve bytes or more")

    data = cli_json("repeat", "case", "--trials", "1", "--checkpoint", "no", cwd=tmp_path, status=4)

    assert (data["inconclusive"], data["path"]) == (1, None)
    assert [path.name for path in tmp_path.iterdir()] == ["case"]


def test_a_crash_for_want_of_a_runtime_is_not_counted_as_not_seen():
    case = shell("absent/bin/tool", runtimes={"absent": "/absent"})

    with pytest.warns(fa.FailariumWarning, match="absent is not on this machine") as warned:
        run = fa.repeat(case, trials=2)

    assert (run.not_seen, run.inconclusive, len(warned)) == (0, 2, 1)


@pytest.mark.parametrize(
    ("fields", "options", "code"),
    [
        ({"requires": ["NOT_SET_HERE"]}, {}, "unavailable"),
        ({}, {"clock": True}, "validation_error"),
        ({}, {"isolate": True}, "unavailable"),
    ],
)
def test_a_case_that_cannot_run_here_leaves_no_run(tmp_path, monkeypatch, fields, options, code):
    monkeypatch.setenv("PATH", str(tmp_path))

    with refused(code):
        fa.repeat(shell("", **fields), out=tmp_path / "run", **options)

    assert not (tmp_path / "run").exists()
