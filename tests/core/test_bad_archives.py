import pickle
import stat
import struct
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import failarium as fa
from support import archives
from support.tools import refused

CASE = fa.Case(
    command=["cat", "a.txt"],
    files={"a.txt": b"alpha\n" * 20, "b/c.txt": b"gamma"},
    stdin=b"in",
    predicate=fa.exit_code(1) & ~fa.stderr_matches("x+"),
    expected=fa.Outcome(exit_code=1, stdout=b"out", stderr=b"err"),
)
READER_ERRORS = {"format_error", "integrity_error", "limit_exceeded"}


@pytest.fixture
def path(tmp_path):
    return fa.Archive.write(CASE, tmp_path / "bug.failarium")


def link(name):
    info = zipfile.ZipInfo(name)
    info.external_attr = (stat.S_IFLNK | 0o777) << 16
    return info


@pytest.mark.parametrize(
    ("member", "cause"),
    [
        ("files/a.txt", "twice"),
        ("case.json", "twice"),
        ("files/extra.txt", "not listed"),
        ("notes.txt", "not listed"),
        ("files/b/", "not a regular file"),
        ("files/../../escape", "plain relative path"),
        ("/etc/passwd", "plain relative path"),
        ("files/a\\b", "backslash"),
        (link("files/link"), "not a regular file"),
    ],
)
def test_a_member_that_does_not_belong_is_refused(path, member, cause):
    archives.pack(path, [*archives.members(path).items(), (member, b"x")])

    with refused("format_error", cause):
        fa.Archive.read(path)


@pytest.mark.parametrize(
    ("name", "content", "code"),
    [
        ("case.json", None, "format_error"),
        ("expected/stdout.bin", None, "format_error"),
        ("files/a.txt", None, "integrity_error"),
        ("files/b/c.txt", b"GAMMA", "integrity_error"),
        ("files/b/c.txt", b"longer than it was", "integrity_error"),
        ("expected/stderr.bin", b"ERR", "integrity_error"),
        ("case.json", b"[]", "format_error"),
        ("case.json", b"\xff\xfe\xfd", "format_error"),
        ("case.json", b'{"format": "failarium", "format": "failarium"}', "format_error"),
        ("case.json", b"[" * 100 + b"]" * 100, "limit_exceeded"),
        ("case.json", b"[" * 100_000, "limit_exceeded"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_missing_or_changed_member_is_refused(path, name, content, code):
    entries = {**archives.members(path), name: content}
    archives.pack(path, [entry for entry in entries.items() if entry[1] is not None])

    with refused(code):
        fa.Archive.read(path)


@pytest.mark.parametrize(
    "field",
    ["name", "command", "cwd", "timeout_seconds", "capture", "environment", "files", "expected"],
)
def test_a_missing_field_is_named(path, field):
    archives.edit_manifest(path, lambda manifest: manifest.pop(field))

    with refused("format_error", rf"missing @ \$\.{field}"):
        fa.Archive.read(path)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"format": "zip"}, "format"),
        ({"format_version": 99}, "version 99"),
        ({"format_version": True}, "whole number"),
        ({"command": "cat a.txt"}, "expected a list"),
        ({"command": []}, "empty"),
        ({"command": ["cat", ""]}, "empty word"),
        ({"command": ["cat", 1]}, r"command\[1\]"),
        ({"argv": ["rm", ""]}, "argv"),
        ({"cwd": "../up"}, "plain relative path"),
        ({"cwd": "a.txt"}, "is a file"),
        ({"timeout_seconds": -1}, "timeout"),
        ({"timeout_seconds": "60"}, "a number"),
        ({"folders": ["a.txt/below"]}, "both a file and a folder"),
        ({"folders": ["/abs"]}, "plain relative path"),
        ({"runtimes": {"../up": "/usr"}}, "plain relative path"),
        ({"stdin": "nowhere"}, "not listed"),
        ({"predicate": {"kind": "os.system"}}, "unknown kind"),
        ({"predicate": {"kind": "matches", "stream": "stdout", "pattern": "("}}, "RE2"),
    ],
    ids=str,
)
def test_a_field_that_makes_no_sense_is_named(path, fields, cause):
    archives.edit_manifest(path, lambda manifest: manifest.update(fields))

    with refused("format_error", cause):
        fa.Archive.read(path)


def test_a_path_listed_twice_is_refused(path):
    archives.edit_manifest(path, lambda manifest: manifest["files"].append(manifest["files"][0]))

    with refused("format_error", "listed twice"):
        fa.Archive.read(path)


def test_an_edited_manifest_no_longer_matches_its_id(path):
    archives.edit_manifest(path, lambda manifest: manifest.update(command=["rm"]), rehash=False)

    with refused("integrity_error", "case_id"):
        fa.Archive.read(path)


def test_a_member_that_claims_to_be_huge_is_refused_unread(path):
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, 2 << 30)
    path.write_bytes(data)

    with refused("limit_exceeded", "b/c.txt"):
        fa.Archive.read(path)


def test_what_is_no_file_is_named(tmp_path):
    with refused("validation_error", "does not exist"):
        fa.Archive.read(tmp_path / "absent.failarium")
    with refused("validation_error", "not a file"):
        fa.Archive.read(tmp_path)


def read_or_refuse(path):
    try:
        return fa.Archive.read(path)
    except fa.FailariumError as error:
        assert pickle.loads(pickle.dumps(error)).code in READER_ERRORS, error  # noqa: PT017
        return None


@pytest.mark.slow
@settings(max_examples=300)
@given(at=st.floats(0, 1, exclude_max=True), flip=st.integers(1, 255), cut=st.booleans())
def test_damage_anywhere_is_refused_or_changes_nothing(tmp_path, at, flip, cut):
    path = fa.Archive.write(CASE, tmp_path / "bug.failarium", force=True)
    data = bytearray(path.read_bytes())
    data[int(at * len(data))] ^= flip
    path.write_bytes(data[: int(at * len(data))] if cut else data)

    assert read_or_refuse(path) in ([None] if cut else [None, CASE])


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=3,
)


@pytest.mark.slow
@settings(max_examples=300)
@given(choice=st.randoms(), value=json_values)
def test_any_value_in_any_field_is_refused_or_gives_a_whole_case(tmp_path, choice, value):
    def change(manifest):
        holder, key = choice.choice(list(places(manifest)))
        holder[key] = value

    path = fa.Archive.write(CASE, tmp_path / "bug.failarium", force=True)
    case = read_or_refuse(archives.edit_manifest(path, change))

    assert case is None or fa.Archive.read(fa.Archive.write(case, path, force=True)) == case
