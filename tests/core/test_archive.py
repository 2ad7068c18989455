import json
import os
import pickle
import stat
import subprocess

import attrs
import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

import failarium as fa
from support import archives
from support.tools import REFERENCE_VECTORS, REPOSITORY, needs_reference_vectors, refused

SPEC = REPOSITORY / "spec"
SCHEMA = json.loads((SPEC / "archive-v1.schema.json").read_text())
VECTORS = json.loads((SPEC / "vectors" / "archive-v1" / "expected.json").read_text())

text = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)
names = st.text("abAB é日.-_'\"*\n", min_size=1, max_size=5).filter(lambda n: n.strip("."))
paths = st.lists(names, min_size=1, max_size=3).map(lambda parts: "/".join(parts) + ".dat")
predicates = st.recursive(
    st.one_of(
        st.sampled_from([fa.nonzero_exit(), fa.timed_out(), fa.same_failure()]),
        st.builds(fa.exit_code, st.integers(-64, 255)),
        st.builds(fa.stderr_contains, text.filter(bool)),
        st.just(fa.stdout_matches(r"^\d+$")),
        st.just(fa.same_failure(fa.Outcome(exit_code=1, stderr=b"error: gone"))),
    ),
    lambda inner: st.one_of(
        st.builds(lambda a, b: a & b, inner, inner),
        st.builds(lambda a, b: a | b, inner, inner),
        st.builds(lambda a: ~a, inner),
    ),
    max_leaves=4,
)
cases = st.builds(
    fa.Case,
    command=st.lists(text, max_size=3).map(lambda words: ["program", *words]),
    files=st.dictionaries(paths, st.binary(max_size=40), max_size=5),
    env=st.dictionaries(names, text, max_size=3),
    secrets=st.lists(names, max_size=2),
    stdin=st.none() | st.binary(max_size=20),
    timeout=st.floats(0.001, 1000),
    name=text,
    description=text,
    predicate=st.none() | predicates,
    expected=st.builds(
        fa.Outcome, exit_code=st.integers(-64, 255), stdout=st.binary(), stderr=st.binary()
    ),
)


@pytest.mark.slow
@given(case=cases)
def test_any_case_comes_back_whole_from_a_valid_version_1_archive(tmp_path, case):
    path = fa.Archive.write(case, tmp_path / "any.failarium", force=True)

    read = fa.Archive.read(path)

    assert (read, read.id) == (case, case.id)
    assert attrs.evolve(read).id == case.id
    assert pickle.loads(pickle.dumps(read)) == case
    archives.assert_follows_version_1(path)
    jsonschema.validate(archives.manifest_of(path), SCHEMA)


@pytest.mark.parametrize("name", VECTORS)
def test_our_vectors_open_replay_and_are_written_again_as_they_are(name, tmp_path):
    path = SPEC / "vectors" / "archive-v1" / name

    case = fa.Archive.read(path)

    assert (case.id, list(case.command), list(case.files)) == tuple(VECTORS[name].values())
    assert fa.replay(case).matched
    again = fa.Archive.write(attrs.evolve(case), tmp_path / name)
    assert archives.members(again) == archives.members(path)
    jsonschema.validate(archives.manifest_of(path), SCHEMA)


@needs_reference_vectors
@pytest.mark.parametrize("path", sorted(REFERENCE_VECTORS.glob("v1/*")), ids=lambda path: path.stem)
def test_the_reference_tools_archives_replay_and_we_write_the_same(path, tmp_path):
    case = fa.Archive.read(path)

    assert fa.replay(case).matched
    assert case.id == attrs.evolve(case).id == archives.manifest_of(path)["case_id"]
    ours = fa.Archive.write(case, tmp_path / path.name)
    assert archives.members(ours) == archives.members(path)
    jsonschema.validate(archives.manifest_of(path), SCHEMA)


def test_the_same_state_gives_the_same_bytes_wherever_and_whenever(project, tmp_path):
    files = {"task.py": "import os; print(os.getcwd()); exit(7)", "b/data.txt": "1", "a.txt": ""}
    first, second = project(files, "one"), project(dict(reversed(files.items())), "elsewhere")
    os.utime(second / "a.txt", (1, 1))
    (second / "a.txt").chmod(0o600)

    written = [
        fa.Archive.write(
            fa.capture(["python", "task.py"], root=root), tmp_path / f"{root.name}.zip"
        )
        for root in (first, second)
    ]

    assert written[0].read_bytes() == written[1].read_bytes()


def test_fields_of_another_writer_are_kept_and_count_towards_the_id(tmp_path):
    path = fa.Archive.write(fa.Case(command=["true"], files={"a": b""}), tmp_path / "a.failarium")

    def as_another_writer(manifest):
        manifest.update(ticket="T-1", timeout_seconds=60)
        del manifest["files"][0]["mode"], manifest["description"]

    archives.edit_manifest(path, as_another_writer)
    case = fa.Archive.read(path)
    copy = fa.Archive.write(pickle.loads(pickle.dumps(case)), tmp_path / "b.failarium")

    assert case.id == archives.manifest_of(path)["case_id"]
    assert archives.manifest_of(copy) == archives.manifest_of(path)


def test_a_reader_that_knows_no_extension_still_passes_empty_arguments(project, tmp_path):
    case = fa.capture(["printf", "[%s]", "", "it's $HOME", ""], root=project({}))
    path = fa.Archive.write(case, tmp_path / "empty.failarium")

    output = subprocess.check_output(archives.manifest_of(path)["command"])

    assert output == case.expected.stdout == b"[][it's $HOME][]"
    assert fa.Archive.read(path).command == case.command


def test_writing_is_owner_only_and_replaces_nothing_unless_forced(tmp_path):
    path = tmp_path / "new" / "bug.failarium"
    fa.Archive.write(fa.Case(command=["first"]), path)

    with refused("conflict_error"):
        fa.Archive.write(fa.Case(command=["second"]), path)
    assert fa.Archive.read(path).command == ("first",)

    fa.Archive.write(fa.Case(command=["second"]), path, force=True)
    assert fa.Archive.read(path).command == ("second",)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert os.listdir(path.parent) == ["bug.failarium"]


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    path = fa.Archive.write(fa.Case(command=["old"]), tmp_path / "bug.failarium")
    too_deep = fa.nonzero_exit()
    for _ in range(100):
        too_deep = ~too_deep

    with refused("limit_exceeded"):
        fa.Archive.write(fa.Case(command=["new"], predicate=too_deep), path, force=True)

    assert fa.Archive.read(path).command == ("old",)
    assert os.listdir(tmp_path) == ["bug.failarium"]


def test_a_case_outlives_its_file(tmp_path):
    content = os.urandom(3 << 20)
    path = fa.Archive.write(
        fa.Case(command=["x"], files={"big": content}), tmp_path / "a.failarium"
    )

    case = fa.Archive.read(path)
    path.unlink()

    assert case.files["big"] == content


def test_extract_writes_the_files_into_a_new_or_empty_folder_only(project, tmp_path):
    root = project({"bin/run": "#!/bin/sh\n", "a.txt": "text"})
    (root / "bin/run").chmod(0o755)
    (root / "empty").mkdir()
    case = fa.capture(["bin/run"], root=root)
    (tmp_path / "there").mkdir()

    for out in (tmp_path / "new" / "folder", tmp_path / "there"):
        fa.extract(case, out)
        assert sorted(os.listdir(out)) == ["a.txt", "bin", "empty"]
        assert os.access(out / "bin/run", os.X_OK)
        with refused("conflict_error"):
            fa.extract(case, out)
