"""What any release wrote opens whole and replays, with no server running."""

import json
import shutil
import zipfile
import zlib

import attrs
import pytest
import zstandard

import failarium as fa
from released.project import PASSPHRASE, write_agent
from released.surface import RELEASES


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def files(request, tmp_path):
    """A copy of a release's files, so that no test can change the originals."""
    return shutil.copytree(request.param / "files", tmp_path / "files")


@pytest.fixture
def expected(files):
    return json.loads((files / "expected.json").read_text())


def uncompressed(path):
    """Return an archive's members in order. Compressed bytes vary with the build of a library."""
    members = []
    with zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            content = archive.read(info)
            if info.filename.endswith(".zst"):
                content = zstandard.ZstdDecompressor().decompressobj().decompress(content)
            members.append((info.filename, info.external_attr, info.date_time, content))
    return members


@pytest.mark.parametrize("name", ["sealed.bundle", "run/case.failarium", "stress.failarium"])
def test_a_case_keeps_its_id_and_replays(files, expected, name):
    case = fa.Archive.read(files / name, passphrase=PASSPHRASE)

    assert case.id == expected["case_ids"][name]
    assert fa.replay(case).matched


@pytest.mark.parametrize("name", ["run/case.failarium", "stress.failarium"])
def test_a_case_with_traffic_is_written_again_as_it_was(files, tmp_path, name):
    # A copy knows nothing of the file, so it has to be encoded anew.
    case = attrs.evolve(fa.Archive.read(files / name))

    again = fa.Archive.write(case, tmp_path / "again.failarium")

    assert len(case.tape) == 3
    assert uncompressed(again) == uncompressed(files / name)


def test_a_sealed_case_without_traffic_is_written_again_as_it_was(files, tmp_path):
    (plain,) = fa.bundle.unseal(files / "sealed.bundle", tmp_path / "opened", PASSPHRASE)
    case = attrs.evolve(fa.Archive.read(plain))

    again = fa.Archive.write(case, tmp_path / "again.failarium")

    assert len(case.tape) == 0
    assert uncompressed(again) == uncompressed(plain)
    # Version 1 promises the very bytes, given zlib. Some Pythons are built on a variant of it.
    if "zlib-ng" not in zlib.ZLIB_RUNTIME_VERSION:
        assert again.read_bytes() == plain.read_bytes()


def test_a_saved_stress_case_still_commits_the_refund_twice(files):
    replay = fa.replay(fa.Archive.read(files / "stress.failarium"))

    refunds = [entry for entry in replay.outcome.traffic.ledger if entry.effect == "refund"]
    assert [(entry.committed, entry.delivered) for entry in refunds] == [
        (True, False),
        (True, True),
    ]


def test_a_plan_keeps_its_hash_and_is_written_again_as_it_was(files, expected, tmp_path):
    plan = fa.stress_plan(files / "run" / "case.failarium", plan=files / "plan.yaml")

    again = fa.write_plan(plan, tmp_path / "again.yaml")

    assert plan.hash == expected["plan_hash"]
    assert again.read_bytes() == (files / "plan.yaml").read_bytes()


def test_a_plan_runs_the_same_cases_and_finds_the_same_failure(files, expected, tmp_path):
    fixed = write_agent(tmp_path / "fixed", fixed=True)

    result = fa.stress(files / "run" / "case.failarium", plan=files / "plan.yaml", root=fixed)

    assert [case.id for case in result.cases] == expected["planned_cases"]
    assert [(case.fault, case.passed) for case in result.cases] == [(None, True), ("lost", False)]


def test_a_saved_run_opens_whole(files, expected):
    run = fa.Run.read(files / "run")

    assert run.case.id == expected["case_ids"]["run/case.failarium"]
    assert (run.status, run.seen) == ("complete", 2)
    for index in range(2):
        outcome = run.outcome(index)
        assert [call.tool for call in outcome.calls] == ["refund"]
        assert len(outcome.traffic.tape) == 3
        assert run.case.target()(outcome) is fa.Verdict.SEEN


@pytest.mark.parametrize(("fixed", "status"), [(True, "not_seen"), (False, "seen")])
def test_a_saved_run_is_a_baseline_for_a_fix(files, tmp_path, fixed, status):
    root = write_agent(tmp_path / "agent", fixed=fixed)

    result = fa.verify_fix(fa.Run.read(files / "run"), root=root, trials=2)

    assert result.status == status, result.reasons
    assert result.baseline.path == files / "run"
