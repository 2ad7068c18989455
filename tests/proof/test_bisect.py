import tempfile

import attrs
import pytest

import failarium as fa
from support.experiments import BUGGY, FIXED, comma_case, commit, contents, git, shell
from support.tools import needs, refused

pytestmark = needs("git")

SCRIPTS = {
    "g": FIXED,
    "b": BUGGY,
    "c": "echo crashed >&2; exit 2",
    "s": "exit 125",
    "n": "echo no check was run",
    "f": "echo checked; [ $((FAILARIUM_TRIAL % 3)) = 2 ] || exit 0\n" + BUGGY,
}


@pytest.fixture
def repo(tmp_path):
    return tmp_path / "repo"


def history(repo, letters):
    """A commit for each letter. The repository's own input never fails."""
    return [commit(repo, {"main.sh": SCRIPTS[letter], "input.txt": "5"}) for letter in letters]


def test_it_finds_the_commit_with_the_cases_own_inputs_and_touches_nothing(
    repo, tmp_path, monkeypatch
):
    hashes, case = history(repo, "gggbbb"), comma_case()
    marker = tmp_path / "ran"
    for name in ("post-checkout", "reference-transaction", "post-index-change"):
        (repo / ".git/hooks" / name).write_text(f"#!/bin/sh\ntouch {marker}")
        (repo / ".git/hooks" / name).chmod(0o755)
    (repo / ".git/info/attributes").write_text("* filter=mark")
    git(repo, "config", "filter.mark.smudge", f"touch {marker}; cat")
    (repo / "main.sh").write_text("work in progress")
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=tmp_path))
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "another"))
    before = contents(tmp_path)

    result = fa.bisect(case, repo=repo, good=hashes[0])

    assert (result.status, result.first_bad, result.last_good) == ("found", hashes[3], hashes[2])
    assert (result.kept, result.to_dict()["first_bad"]) == (("input.txt",), hashes[3])
    assert contents(tmp_path) == before


def test_it_steps_around_commits_that_cannot_be_judged(repo):
    hashes = history(repo, "gcsngbb")

    result = fa.bisect(comma_case(), repo=repo, good=hashes[0], trials=1)

    assert result.first_bad == hashes[5]
    assert "skipped" in {probe.state for probe in result.probes}


def test_it_gives_a_range_when_skipped_commits_hide_the_boundary(repo):
    hashes = history(repo, "ggcsnbb")

    result = fa.bisect(comma_case(), repo=repo, good=hashes[0], trials=1)

    assert (result.status, result.first_bad) == ("range", None)
    assert [candidate.hash for candidate in result.candidates] == hashes[2:6]
    doubts = {probe.run.trials[0].doubt.kind for probe in result.probes if probe.state == "skipped"}
    assert doubts == {"other_failure", "declared", "checkpoint"}


@pytest.mark.slow
def test_a_flaky_failure_gets_trials_to_match_its_rate(repo):
    hashes = history(repo, "gfff")

    result = fa.bisect(comma_case(), repo=repo, good=hashes[0], jobs=2)

    assert (result.first_bad, result.rate) == (hashes[1], fa.Rate(hits=16, runs=50))
    assert result.trials == 21
    assert result.risk < 0.0125


def test_a_threshold_lets_rare_noise_pass_for_good(repo):
    hashes = history(repo, "ffbb")

    result = fa.bisect(comma_case(), repo=repo, good=hashes[0], trials=4, threshold=2)

    assert result.first_bad == hashes[2]


def test_explicit_exit_codes_say_what_is_healthy(repo):
    hashes = history(repo, "ccb")
    case = comma_case(checkpoint=None)

    assert fa.bisect(case, repo=repo, good=hashes[0], healthy_exits=[2]).first_bad == hashes[2]


@pytest.mark.parametrize(
    ("letters", "why"),
    [
        ("gg", "the bad revision does not show the failure"),
        ("bb", "the good revision shows the failure too"),
        ("cb", "the good revision cannot be judged"),
        ("gs", "the bad revision cannot be judged"),
    ],
)
def test_both_ends_are_checked(repo, letters, why):
    result = fa.bisect(comma_case(), repo=repo, good=history(repo, letters)[0], trials=1)

    assert (result.status, result.first_bad, result.candidates) == ("inconclusive", None, ())
    assert why in result.reason


def test_a_merge_is_blamed_as_a_whole(repo):
    (start,) = history(repo, "g")
    git(repo, "switch", "--create", "side")
    side = history(repo, "gb")
    git(repo, "switch", "main")
    commit(repo, {"other.txt": ""})
    git(repo, "merge", "side", "--no-edit")
    merge = git(repo, "rev-parse", "HEAD")
    history(repo, "b")

    assert fa.bisect(comma_case(), repo=repo, good=start, trials=1).first_bad == merge
    with refused("validation_error", "not in the first-parent history"):
        fa.bisect(comma_case(), repo=repo, good=side[0])


def test_a_change_of_settings_is_found_once_they_are_called_source(repo):
    script = {"main.sh": "exit $(cat code.cfg)"}
    hashes = [commit(repo, {**script, "code.cfg": code}) for code in "001"]
    case = shell(script["main.sh"], {"code.cfg": "1"})
    options = {"repo": repo, "good": hashes[0], "trials": 1}

    assert "code.cfg" in fa.bisect(case, **options).reason
    assert fa.bisect(case, sources=["*.cfg"], **options).first_bad == hashes[2]


def test_a_plain_command_follows_all_tracked_files_and_keeps_its_own_script(repo):
    hashes = [commit(repo, {"code.cfg": code}) for code in "011"]
    (repo / "repro.sh").write_text("exit $(cat code.cfg)")

    result = fa.bisect(["sh", "repro.sh"], repo=repo, good=hashes[0], trials=1)

    assert (result.first_bad, result.kept) == (hashes[1], ("repro.sh",))


def test_modules_come_and_go_with_history_in_a_subfolder(repo, tmp_path):
    main = 'cat late.txt; for plugin in plugins/*.sh; do . "./$plugin"; done'
    start = commit(repo, {"app/main.sh": main, "app/plugins/a.sh": "", "app/late.txt": ""})
    bad = commit(repo, {"app/plugins/b.sh": "exit 1"})
    commit(repo, {})
    minimized = shell(main, {"plugins/b.sh": "exit 1"})

    result = fa.bisect(minimized, repo=repo / "app", good=start, trials=1, out=tmp_path / "out")

    assert result.first_bad == bad
    assert fa.replay(fa.Run.read(result.path / bad).case).matched
    with refused("validation_error", "name its folder app"):
        fa.bisect(minimized, repo=repo, good=start)


def test_an_interruption_keeps_the_range_so_far(repo):
    hashes = history(repo, "ggbb")

    def interrupt(progress):
        if progress.stage in hashes[1:3]:
            raise KeyboardInterrupt

    result = fa.bisect(comma_case(), repo=repo, good=hashes[0], trials=1, on_trial=interrupt)

    assert (result.status, result.first_bad, len(result.candidates)) == ("interrupted", None, 3)


def test_bad_revisions_and_repositories_are_named(repo, tmp_path):
    first, last = history(repo, "gb")
    case = comma_case()
    wrong = {
        "'nope' is not a commit": {"good": "nope"},
        "'--all' is not a commit": {"good": "--all"},
        "is not a commit": {"good": "HEAD:main.sh"},
        "the same commit": {"good": last},
        "wrong way round": {"good": last, "bad": first},
        "is not a folder": {"repo": tmp_path / "missing"},
        "not in a git repository": {"repo": tmp_path},
        "threshold is a whole number from 1 to 2": {"trials": 2, "threshold": 3},
    }

    for why, options in wrong.items():
        with refused("validation_error", why):
            fa.bisect(case, **{"repo": repo, "good": first, **options})
    with refused("validation_error", "holds no failure"):
        fa.bisect(attrs.evolve(case, expected=fa.Outcome(exit_code=0)), repo=repo, good=first)


def test_no_commit_brings_in_a_file_that_was_excluded_in_any_way(repo):
    private = dict.fromkeys(["at-capture.csv", "ignored-today.csv", "just-now.csv", ".env"], "x")
    good = commit(repo, {"main.sh": FIXED, **private})
    commit(repo, {"main.sh": BUGGY})
    (repo / ".failariumignore").write_text("ignored-*")
    case = comma_case(exclude=["at-*", "!.env"])

    result = fa.bisect(case, repo=repo, good=good, trials=1, exclude=["just-*"])

    held = {path for probe in result.probes for path in probe.run.case.files}
    assert (result.status, held) == ("found", {"main.sh", "input.txt", ".failariumignore"})
