"""A file that would take too much time or memory is refused, and the error names the cause."""

import json
import resource
import shutil

import pytest
import zstandard

import failarium as fa
from failarium._model.tape import Exchange
from failarium.sdk import Frame, Request, Response
from support.archives import edit_manifest, members, pack
from support.tools import REPOSITORY, cli_json, refused

VECTOR = REPOSITORY / "spec/vectors/archive-v2/conversation.failarium"
TAPE = "tape.jsonl.zst"
MIB = 1 << 20


def with_more_tape(path, *chunks):
    chunks = [zstandard.decompress(members(VECTOR)[TAPE]), *chunks]
    packer = zstandard.ZstdCompressor().compressobj(size=sum(map(len, chunks)))
    tape = b"".join(map(packer.compress, chunks)) + packer.flush()
    return pack(path, {**members(VECTOR), TAPE: tape}.items())


@pytest.mark.parametrize(
    ("chunks", "cause"),
    [
        ([b" " * MIB] * 40, "a line of the tape"),
        ([b'{"join":[' + b"0," * 50_000 + b"0]}\n"] * 200, "values"),
        ([b'{"text":"' + b"a" * MIB + b'"}\n'] * 70, "repeated bytes"),
    ],
    ids=["one long line", "tiny things", "one piece again and again"],
)
def test_a_small_tape_that_expands_is_refused(tmp_path, chunks, cause):
    with refused("limit_exceeded", cause):
        fa.Archive.read(with_more_tape(tmp_path / "case", *chunks))


@pytest.mark.slow
def test_a_tape_that_does_not_fit_in_memory_is_refused(tmp_path):
    path = with_more_tape(tmp_path / "case", b'{"text":"', *[b"a" * MIB] * 300, b'"}\n')

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (256 * MIB, 256 * MIB))

    error = cli_json("inspect", path, status=2, preexec_fn=cap)

    assert error["code"] == "limit_exceeded"
    assert "more memory" in error["message"]


@pytest.mark.slow
def test_a_real_body_may_be_long_and_compress_to_nothing(tmp_path):
    body = bytes(6 * MIB) + b'"\\' + b"[{," * 1_500_000
    answer = Response(frames=(Frame(body),))
    tape = fa.Tape([Exchange(request=Request(url="http://a.test/"), response=answer)])
    path = fa.Archive.write(fa.Case(command=["a"], tape=tape), tmp_path / "case")

    assert fa.Archive.read(path).tape[0].response.body == body


@pytest.mark.parametrize(
    ("files", "code", "cause"),
    [([{}] * 200_000, "format_error", "and more$"), ([0] * 2_100_000, "limit_exceeded", "values")],
    ids=["mistakes", "values"],
)
def test_a_manifest_of_countless_tiny_things_is_refused(tmp_path, files, code, cause):
    path = shutil.copy(VECTOR, tmp_path / "case")

    with refused(code, cause):
        fa.Archive.read(edit_manifest(path, lambda m: m.update(files=files), rehash=False))


def read_plan(path):
    return fa.stress_plan(VECTOR, plan=path)


def read_settings(path):
    return fa.actions(path.parent)


def read_ignore_file(path):
    return fa.capture(["true"], root=path.parent)


def read_incident(path):
    return fa.import_incident(path.parent)


READERS = {
    "plan.yaml": read_plan,
    "trace.json": fa.read_spans,
    "failarium.toml": read_settings,
    ".failariumignore": read_ignore_file,
    "outbound.log": read_incident,
}
LATE = {"traceId": "1" * 32, "spanId": "2" * 16, "endTimeUnixNano": "9" * 30}
BAD = [
    ("plan.yaml", "a: [" + "1," * 600_000 + "]", "limit_exceeded", "values"),
    ("plan.yaml", "a: &a [*a]", "limit_exceeded", "values"),
    ("plan.yaml", "[" * 900, "limit_exceeded", "nesting"),
    ("plan.yaml", "agent: {1: 2}", "validation_error", r"extra fields found \(1\)"),
    ("plan.yaml", "a: !!int " + "9" * 5000, "format_error", "too many digits"),
    ("plan.yaml", "a: !!int 1" + ":1" * 100_000, "format_error", "not text, a number"),
    ("trace.json", '{"a": [' + "{}," * 1_100_000 + "{}]}", "limit_exceeded", "values"),
    ("trace.json", "[" + "{}," * 200_000 + "{}]", "limit_exceeded", "records"),
    ("trace.json", '{"batches": [' + "0," * 200_000 + "0]}", "limit_exceeded", "records or"),
    ("trace.json", "[" * 100_000, "limit_exceeded", "nested"),
    ("trace.json", "9" * 5000, "format_error", "too many digits"),
    (
        "trace.json",
        json.dumps({"batches": [{"scopeSpans": [{"spans": [LATE]}]}]}),
        "format_error",
        "64 bits",
    ),
    (
        "trace.json",
        json.dumps({"batches": [{"scopeSpans": [{"spans": [0] * 200_001}]}]}),
        "limit_exceeded",
        "spans",
    ),
    ("outbound.log", "[" + "{}," * 200_000 + "{}]", "limit_exceeded", "records"),
    ("failarium.toml", "a = " + "9" * 5000, "format_error", "too many digits"),
    ("failarium.toml", "a = 0x" + "f" * 5000, "format_error", "too many digits"),
    ("failarium.toml", "a" + '."b". c' * 50_000 + " = 1", "limit_exceeded", "parts"),
    ("failarium.toml", "a = " + "[" * 100_000, "limit_exceeded", "nested"),
    (".failariumignore", "*.log\n[z-a]\n", "validation_error", r"'\[z-a\]' in .failariumignore"),
    (".failariumignore", "a\n" * 10_001, "limit_exceeded", "lines"),
    (".failariumignore", "?" * MIB, "limit_exceeded", "bytes"),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text", "code", "cause"), BAD, ids=[f"{bad[0]} {bad[3]}" for bad in BAD]
)
def test_a_bad_file_is_refused_with_its_cause(project, name, text, code, cause):
    with refused(code, cause):
        READERS[name](project({name: text}) / name)


@pytest.mark.slow
def test_the_patterns_of_a_plan_have_one_budget(project):
    rules = [{"path_regex": rf"\pL{{300}}{n}"} for n in range(3000)]

    with refused("validation_error", "regular expressions and JSONPaths"):
        read_plan(project({"plan": json.dumps({"matching": {"rules": rules}})}) / "plan")


def test_a_pattern_of_many_wildcards_matches_without_backtracking(project):
    kept, left = "a" * 200, "a" * 200 + "b"
    rules = "*a" * 30 + "*b\n*-*-*/\n!*k*e*p"
    root = project({".failariumignore": rules, kept: "", left: "", "1-2-3/x": "", "keep": ""})

    assert list(fa.capture(["true"], root=root).files) == [".failariumignore", kept, "keep"]
