import json

import attrs
import pytest

import failarium as fa
from support.experiments import BUGGY, FIXED, comma_case, contents, shell
from support.incidents import SAFE, UNSAFE, write_incident
from support.tools import cli, cli_json, refused

QUICK = {"trials": 2, "baseline_trials": 2}
FLAKY = "[ $((FAILARIUM_TRIAL % 5)) != 4 ]"


@pytest.fixture(scope="module")
def case():
    return comma_case()


@pytest.fixture
def fix(project):
    return lambda script, **more: project({"main.sh": script, "input.txt": "1,299", **more})


@pytest.mark.slow
def test_a_pass_states_its_bound_and_links_its_evidence(case, fix, tmp_path):
    result = fa.verify_fix(case, root=fix(FIXED), trials=50, out=tmp_path / "out")

    assert (result.passed, result.bound) == (True, pytest.approx(0.0582, abs=1e-4))
    assert "0 of 50" in result.reasons[0]
    assert "5.8%" in result.reasons[0]
    assert [(change.field, change.name) for change in result.changes] == [("source", "main.sh")]
    assert fa.Run.read(result.candidate.path).not_seen == 50
    assert json.loads((result.path / "run.json").read_text())["result"] == result.to_dict()


@pytest.mark.slow
def test_the_sample_is_sized_from_the_baselines_rate(fix):
    result = fa.verify_fix(shell(FLAKY), root=fix("true"), jobs=2)

    # The lower bound of 10 in 50 is 10.03%, and 0.8997 ** 35 is the first power under 2.5%.
    assert (result.baseline.rate, result.candidate.not_seen) == (fa.Rate(hits=10, runs=50), 35)


def test_a_sample_that_is_too_small_says_so(fix):
    result = fa.verify_fix(shell(FLAKY), root=fix("true"), trials=2, baseline_trials=5)

    assert any(note.startswith("the sample is small") for note in result.notes)


def test_the_whole_sample_runs_and_one_sighting_outweighs_any_doubt(case, fix):
    script = "[ $FAILARIUM_TRIAL = 0 ] || exit 9\n" + BUGGY

    result = fa.verify_fix(case, root=fix(script), trials=3, baseline_trials=1)

    assert (result.status, result.bound, len(result.candidate.trials)) == ("seen", None, 3)


@pytest.mark.parametrize(
    ("script", "kind"),
    [
        ("exit 0", "checkpoint"),
        ("echo checked; echo 'error: other' >&2; exit 1", "other_failure"),
        ("kill -9 $$", "other_failure"),
        ("echo checked; yes", "overflow"),
    ],
)
def test_a_false_fix_is_inconclusive(case, fix, script, kind):
    result = fa.verify_fix(case, root=fix(script), max_output=50_000, **QUICK)

    assert (result.status, result.candidate.trials[0].doubt.kind) == ("inconclusive", kind)


def test_a_fix_that_only_changes_an_input_is_rejected_by_name(case, fix):
    result = fa.verify_fix(case, root=fix(BUGGY, **{"input.txt": "1299"}), **QUICK)

    assert (result.status, result.kept) == ("seen", ("input.txt",))
    assert "input.txt" in result.reasons[1]


@pytest.mark.parametrize("dropped", [{}, {"unused.sh": ""}])
def test_an_unchanged_program_cannot_pass_by_luck(fix, dropped):
    flaky = shell(FLAKY, {"input.txt": "other"})

    result = fa.verify_fix(flaky, root=fix(FLAKY, **dropped), trials=2, baseline_trials=5)

    assert (result.status, result.candidate.seen) == ("inconclusive", 0)
    assert "input.txt" in result.reasons[0]


def test_an_input_does_not_become_source_by_looking_like_a_script(case, fix):
    assert (
        fa.verify_fix(case, root=fix(BUGGY, **{"input.txt": "#!/bin/sh"}), **QUICK).status == "seen"
    )


@pytest.mark.parametrize("field", ["inputs", "input.txt", "*.txt"])
def test_an_input_may_change_for_a_reason_that_is_recorded(case, fix, field):
    root = fix(BUGGY, **{"input.txt": "1299"})

    result = fa.verify_fix(case, root=root, allow_change={field: "new export"}, **QUICK)

    assert (result.passed, result.changes[0].reason) == (True, "new export")


def test_allowing_the_prompt_allows_no_other_input(case, fix):
    prompted = attrs.evolve(case, files={**case.files, "prompt.md": "old"})
    root = fix(BUGGY, **{"prompt.md": "new", "input.txt": "1299"})

    result = fa.verify_fix(prompted, root=root, allow_change={"prompt": "clearer"}, **QUICK)

    assert (result.status, [change.name for change in result.changes]) == ("seen", ["prompt.md"])


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("command", {"command": ["sh", "-e", "main.sh"]}),
        ("environment", {"env": {"MODE": "lax"}}),
        ("timeout", {"timeout": 5}),
    ],
)
def test_any_other_change_must_be_allowed_before_anything_runs(case, fix, field, change):
    options = {"root": fix(FIXED), **change, **QUICK}

    result = fa.verify_fix(case, **options)

    assert (result.status, result.baseline, result.candidate) == ("inconclusive", None, None)
    assert f"--allow-change {field}:REASON" in result.reasons[0]
    assert fa.verify_fix(case, allow_change={field: "needed"}, **options).passed


def test_the_user_decides_what_is_source(project):
    case = shell(". ./check.sh", {"check.sh": "exit $(cat code.cfg)", "code.cfg": "1"})
    gutted = project({**case.files, "check.sh": ""}, "gutted")
    configured = project({**case.files, "code.cfg": "0"}, "configured")

    assert fa.verify_fix(case, root=gutted, inputs=["check.sh"], **QUICK).status == "seen"
    assert fa.verify_fix(case, root=configured, sources=["*.cfg"], **QUICK).passed


def test_a_minimized_case_gets_the_modules_and_files_that_it_lost(project):
    tail = "cat footer.txt"
    files = {"main.sh": BUGGY + tail, "input.txt": "12\n1,299\n", "footer.txt": "", "lib.sh": FIXED}
    small = fa.minimize(fa.capture(["sh", "main.sh"], root=project(files)), effort="quick").case
    assert small.files.keys() == {"main.sh", "input.txt"}

    result = fa.verify_fix(small, root=project({"main.sh": f". ./lib.sh; {tail}"}), **QUICK)

    assert (result.passed, result.kept) == (True, ("input.txt",))
    assert result.candidate.case.files["input.txt"] == small.files["input.txt"]


def test_a_file_that_cures_the_old_program_too_is_not_slipped_in(project):
    case = shell("[ -e skip.flag ]")

    root = project({"main.sh": "[ -e skip.flag ] # fixed", "skip.flag": ""})

    assert fa.verify_fix(case, root=root, **QUICK).status == "seen"


def test_a_new_input_that_the_fix_reads_is_named_and_not_supplied(case, fix):
    result = fa.verify_fix(case, root=fix(FIXED + "cat clean.txt", **{"clean.txt": ""}), **QUICK)

    assert result.status == "inconclusive"
    assert "--allow-change clean.txt:REASON" in result.reasons[-1]


@pytest.mark.parametrize(
    ("script", "why"), [(FIXED, "did not show the target"), ("exit 1", "failed in another way")]
)
def test_with_an_ineligible_baseline_the_candidate_never_runs(case, fix, script, why):
    stale = attrs.evolve(case, files={**case.files, "main.sh": script})

    result = fa.verify_fix(stale, root=fix(FIXED + "#"), **QUICK)

    assert (result.status, result.candidate) == ("inconclusive", None)
    assert why in result.reasons[0]


def test_a_saved_baseline_passes_on_its_conditions(case, fix, tmp_path):
    saved = fa.repeat(case, trials=3, jobs=2, out=tmp_path / "runs/baseline")
    options = {"root": fix(FIXED), "trials": 2}

    result = fa.verify_fix(fa.Run.read(saved.path), out=tmp_path / "runs/check", **options)

    assert (result.passed, result.candidate.conditions.jobs) == (True, 2)
    assert [item.referred_by for item in fa.inventory(tmp_path / "runs").items] == [("check",), ()]
    assert "concurrency" in fa.verify_fix(saved, jobs=1, **options).reasons[0]


def test_a_saved_baseline_is_judged_anew_and_must_be_complete(fix, tmp_path):
    path = fa.repeat(shell("true"), trials=1, out=tmp_path / "run").path
    record = path / "trials/000000.json"
    record.write_text(record.read_text().replace("not_seen", "seen"))
    cut = fa.repeat(shell("echo $FAILARIUM_TRIAL; exit 1"), max_total_output=3)

    assert "did not show" in fa.verify_fix(fa.Run.read(path), root=fix(FIXED)).reasons[0]
    assert "2 of its 10 trials" in fa.verify_fix(cut, root=fix(FIXED)).reasons[0]


@pytest.mark.parametrize("still_set", [True, False])
def test_secrets_in_the_new_source_reach_no_evidence(project, tmp_path, monkeypatch, still_set):
    secret, shaped = "tr0ub4dor-and-3", "ghp_" + "a" * 36
    monkeypatch.setenv("DB_TOKEN", secret)
    head = f'TOKEN="{secret}"\necho $TOKEN\n'
    root = project({"main.sh": head + "exit 1"})
    case = fa.capture(["sh", "main.sh"], root=root, secrets=["DB_TOKEN"])
    project({"main.sh": f"echo {shaped}\n{head}", "new.sh": f"# {secret}"})
    if not still_set:
        monkeypatch.delenv("DB_TOKEN")

    result = fa.verify_fix(case, root=root, out=tmp_path / "out", **QUICK)

    saved = [
        *contents(result.path).values(),
        *fa.Run.read(result.candidate.path).case.files.values(),
    ]
    assert result.passed
    assert not [data for data in saved if secret.encode() in data or shaped.encode() in data]


@pytest.mark.slow
def test_a_failure_under_a_fault_is_fixed_only_if_the_fault_still_fires(tmp_path, project):
    incident = write_incident(tmp_path / "incident")
    failing = fa.stress(incident, program=UNSAFE, root=project({}), only=["lost"]).cases[-1].case
    saved = fa.Run.read(fa.repeat(failing, trials=1, out=tmp_path / "run").path)
    options = {"root": project({}), "trials": 1, "allow_change": {"command": "the fix"}}

    assert fa.verify_fix(saved, command=SAFE, **options).passed
    assert "never fired" in fa.verify_fix(saved, command=["true"], **options).reasons[0]


def test_a_plain_command_is_captured_in_the_folder_before_the_fix(project):
    before, after = project({"main.sh": "exit 3"}, "before"), project({"main.sh": ""}, "after")

    assert fa.verify_fix(["sh", "main.sh"], before=before, root=after, **QUICK).passed


def test_bad_arguments_are_named(case, fix, project):
    wrong = {
        "is not a folder": {"root": "/no/such/folder"},
        "has none of its files": {"root": project({"other.py": ""}, "other")},
        "'enviroment' matches no file": {"allow_change": {"enviroment": "a typo"}},
        "needs a reason": {"allow_change": {"command": " "}},
        "between 0 and 1": {"confidence": 95},
        "is a secret": {"env": {"DB_TOKEN": "value"}},
        "a case does not": {"before": "."},
    }

    for why, options in wrong.items():
        with refused("validation_error", why):
            fa.verify_fix(case, **{"root": fix(FIXED), **options})


@pytest.mark.slow
def test_the_command_takes_changes_and_reasons_and_claims_no_more_than_a_bound(case, fix, tmp_path):
    path = fa.Archive.write(case, tmp_path / "case")
    command = ["verify-fix", path, "--root", fix(FIXED), "--set-env", "MODE=a=b", "--no-save"]

    refusal = cli_json(*command, "--", "sh", "-e", "main.sh", status=4)
    allowed = cli(*command, "--allow-change", "environment:see: the notes")

    assert [change["field"] for change in refusal["changes"]] == [
        "source",
        "command",
        "environment",
    ]
    assert (allowed.returncode, "allowed: see: the notes" in allowed.stdout) == (0, True)
    assert "up to 25.9%" in allowed.stdout
    assert "eliminated" not in allowed.stdout


@pytest.mark.parametrize("recorded", [False, True])
def test_a_file_that_capture_excluded_reaches_no_evidence(fix, tmp_path, recorded):
    root = fix(BUGGY, **{"private/people.py": "x"})
    options = {"command": ["sh", "main.sh"], "root": root, "exclude": ["private/"]}
    with fa.record(predicate=fa.exit_code(1), **options) as run:
        pass
    stored = fa.Archive.write(run.case if recorded else fa.capture(**options), tmp_path / "a")

    result = fa.verify_fix(fa.Archive.read(stored), root=fix(FIXED), **QUICK)

    assert (result.passed, set(result.candidate.case.files)) == (True, {"main.sh", "input.txt"})


def test_exclude_also_applies_to_the_capture_of_a_plain_command(fix, project):
    before = project({"main.sh": BUGGY, "input.txt": ",", "people.csv": "x"}, "before")

    options = {"root": fix(FIXED), "before": before, "exclude": ["*.csv"], **QUICK}
    result = fa.verify_fix(["sh", "main.sh"], **options)

    assert (result.passed, set(result.baseline.case.files)) == (True, {"main.sh", "input.txt"})


@pytest.mark.parametrize("value", ["new", None])
def test_a_variable_that_a_shared_case_requires_can_be_changed(project, monkeypatch, value):
    monkeypatch.setenv("MODE", "old")
    case = shell(script := '[ "$MODE" != old ]', requires=["MODE"])
    options = {"root": project({"main.sh": script}), "env": {"MODE": value}, **QUICK}

    assert fa.verify_fix(case, **options).candidate is None
    assert fa.verify_fix(case, allow_change={"environment": "the fix"}, **options).passed
