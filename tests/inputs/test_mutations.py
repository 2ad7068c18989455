"""Whatever is done to a file, its reader gives a value or a `FailariumError`, and nothing else.

Each sample is damaged in seeded ways. Checksums are made anew, so the damage reaches the parser.
Set MUTATIONS to try more than the default.
"""

import builtins
import contextlib
import gzip
import io
import json
import os
import random
import re
import shutil

import attrs
import pytest
import zstandard

import failarium as fa
from failarium._archive.bundle import envelope, tar
from failarium._cases.snapshot import snapshot
from failarium._redact.paths import PathMask
from failarium._redact.secrets import Redactor
from failarium._runner import test_report_xml as report_xml
from support import archives, bundles, incidents, traces
from support.tools import REPOSITORY

pytestmark = pytest.mark.filterwarnings("ignore")

ROUNDS = int(os.environ.get("MUTATIONS", 60))
VECTORS = REPOSITORY / "spec" / "vectors"
CASE = VECTORS / "stress" / "lost-refund.failarium"
RUN = VECTORS / "saved-runs-v1" / "killed"
TAPE = "tape.jsonl.zst"

TOKEN = re.compile(rb'"(?:[^"\\\n]|\\.)*"|\[[^][\n]*\]|\{[^{}\n]*\}|[\w.+-]+')
VALUES = [
    *b'null true 0 -1 1.5 1e999 NaN "" [] {} [[]] [null] {"":{}} "\\ud800" "\\u0000" "["'.split(),
    *b'"../a" "http://[" 18446744073709551616 *a &a !!set !!float [z-a] &#0; \\'.split(),
    b"9" * 400,
    b"9" * 5000,
    b"[" * 2000 + b"]" * 2000,
]
BYTES = [b"\0", b"\xff", b"\xff\xfe", b"\n", b"\r", *(bytes([b]) for b in b"\"'\\<>[]{},:*!")]


def mutated(data, choose):
    start = choose.randrange(len(data))
    end = start + choose.choice([0, 1, 4, 40])
    if choose.random() < 0.7:  # Most of the time the syntax stays whole, and a value is odd.
        start, end = choose.choice([token.span() for token in TOKEN.finditer(data)])
        return data[:start] + choose.choice(VALUES) + data[end:]
    middle = choose.choice([b"", data[start:end] * 2, choose.choice(BYTES), choose.randbytes(4)])
    return data[:start] + middle + (data[end:] if choose.random() < 0.9 else b"")


def survive(sample, read):
    """`read` takes the sample itself, and never fails on a damaged one in an unforeseen way."""
    sample = sample.encode() if isinstance(sample, str) else sample
    read(sample)
    for seed in range(ROUNDS):
        try:
            read(mutated(sample, random.Random(seed)))
        except fa.FailariumError:
            pass
        except Exception as error:
            error.add_note(f"with the seed {seed}")
            raise


@pytest.fixture
def saved(tmp_path):
    def save(name, data):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return save


def test_the_zip_of_an_archive(saved):
    survive(CASE.read_bytes(), lambda data: fa.Archive.read(saved("case", data)))


@pytest.mark.parametrize("vector", [CASE, VECTORS / "archive-v1" / "extensions.failarium"])
def test_a_manifest(tmp_path, vector):
    content = archives.members(vector)
    stated = archives.manifest_of(vector)["case_id"].encode()

    def read(data):
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            data = data.replace(stated, archives.case_id(json.loads(data)).encode())
        fa.Archive.read(archives.pack(tmp_path / "case", {**content, "case.json": data}.items()))

    survive(content["case.json"], read)


def test_a_tape(tmp_path):
    content = archives.members(CASE)

    def read(data):
        changed = {**content, TAPE: zstandard.compress(data)}
        fa.Archive.read(archives.pack(tmp_path / "case", changed.items()))

    survive(zstandard.decompress(content[TAPE]), read)


def test_the_envelope_of_a_bundle(monkeypatch):
    monkeypatch.setattr(envelope, "_ACCEPTED_ITERATIONS", range(1, 10))  # The real ones are slow.
    sample = json.dumps(bundles.envelope(b"plain", iterations=1))

    survive(sample, lambda data: envelope.read(io.BytesIO(data), bundles.PASSPHRASE.encode(), "it"))


def test_the_tar_of_a_bundle():
    def read(data):
        return [list(chunks) for _, chunks in tar.unpack([gzip.compress(data)], "it")]

    survive(gzip.decompress(bundles.packed(bundles.entry("é/a", b"1"), bundles.entry("b"))), read)


@pytest.mark.parametrize("name", ["run.json", "trials/000000.json"])
def test_a_saved_run(tmp_path, saved, name):
    shutil.copytree(RUN, tmp_path, dirs_exist_ok=True)

    def read(data):
        saved(name, data)
        run = fa.Run.read(tmp_path)
        return repr(run), [run.outcome(trial.index) for trial in run.trials]

    survive((RUN / name).read_bytes(), read)


def test_a_plan(saved):
    case = fa.Archive.read(CASE)

    survive(incidents.PLAN, lambda data: fa.stress_plan(case, plan=saved("plan.yaml", data)))


MESSAGE = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "a"}}
LOGS = {
    "outbound.log": [{**incidents.RECORDS[1], "responseFrames": [{"delay": 5, "bodyB64": "e30="}]}],
    "mcp.log": [
        {"version": 1, "direction": "client_to_server", "message": MESSAGE},
        {"version": 1, "direction": "server_to_client", "message": {"id": 1, "result": {}}},
    ],
}


@pytest.mark.parametrize("name", LOGS)
def test_the_logs_of_an_incident(saved, name):
    sample = "\n".join(map(json.dumps, LOGS[name]))

    survive(sample, lambda data: fa.import_incident(saved(name, data).parent))


@pytest.mark.parametrize("sample", [traces.OTLP, traces.JAEGER], ids=["otlp", "jaeger"])
def test_a_trace(saved, sample):
    def read(data):
        spans = fa.read_spans(saved("trace.json", data), hash_content=True)
        fa.with_spans(fa.Case(command=["a"]), spans)

    survive(json.dumps(sample), read)


@pytest.mark.parametrize("dialect", traces.ONE_CALL)
def test_a_trace_to_import(saved, dialect):
    def read(data):
        try:
            case = fa.import_trace(path := saved("trace", data), run="all")
        except fa.FailariumError as error:
            assert error.code != "plugin_error"  # noqa: PT017
            raise
        assert case.id, path

    survive(traces.ONE_CALL[dialect], read)


def test_settings(saved):
    sample = '[defaults]\njobs = 2\n[actions.a]\nrun = "repeat"\ncommand = ["b"]\nx = {y = 1.5}\n'

    survive(sample, lambda data: fa.actions(saved("failarium.toml", data).parent))


def test_an_ignore_file(saved):
    sample = "# a\n*.log\n!keep.log\n/docs/**/[a-c]?.md\n*-*-[!x]*/\n\\#b\n"

    survive(sample, lambda data: snapshot(saved(".failariumignore", data).parent))


@pytest.mark.parametrize(
    "sample",
    [
        '<?xml version="1.0" encoding="utf-8"?><testsuite failures="1"><testcase name="a">'
        '<failure message="Failed">why</failure></testcase></testsuite>',
        '<test-run total="1"><test-suite result="Failed" site="SetUp"><test-case name="a" '
        'result="Failed"><failure><message>why</message></failure></test-case></test-suite>'
        "</test-run>",
    ],
    ids=["junit", "nunit"],
)
def test_a_test_report(saved, sample):
    survive(sample, lambda data: report_xml.read(saved("report", data), Redactor(), PathMask()))


def has_b(text):
    return "b" in text


def test_a_journal(tmp_path, saved):
    fa.reduce("a b", has_b, journal=tmp_path / "journal")

    survive(
        (tmp_path / "journal").read_bytes(),
        lambda data: fa.reduce("a b", has_b, journal=saved("journal", data)),
    )


@pytest.mark.parametrize(
    ("name", "sample"),
    [
        ("a.txt", "def f(a, b):\r\n    return [a, 'é']\r\n".encode("utf-16")),
        ("a.json", '{"a": [1, 2.5, "\\u00e9", {"b": null}]}\n[true]'),
        ("a.chat.json", '{"messages": [{"role": "user", "content": "a b"}], "tools": []}'),
    ],
    ids=["text", "json", "chat"],
)
def test_a_file_to_reduce(name, sample):
    def read(data):
        files = {name: data}
        assert fa.reduce(files, files.__eq__, reducer="files", max_calls=5).value == files

    survive(sample, read)


@pytest.mark.slow
@pytest.mark.parametrize("fails", [False, True])
def test_what_a_tool_gave(fails):
    @fa.tool
    def give() -> list[fa.Difference]:
        if fails:
            raise LookupError({1: b"a"}) from OSError(2, "gone", "file")
        return [fa.Difference(path="a", recorded=None, sent=({1: {b"a"}}, 1e999))]

    with contextlib.suppress(LookupError), fa.record() as run:
        give()
    [exchange] = run.case.tape

    def read(data):
        response = attrs.evolve(exchange.response, frames=(fa.sdk.Frame(data),))
        tape = attrs.evolve(run.case.tape, exchanges=[attrs.evolve(exchange, response=response)])
        try:
            with fa.playback(attrs.evolve(run.case, tape=tape)):
                give()
        except Exception as error:
            # A damaged class name rightly gives an error of that name, which is no built-in one.
            is_builtin = getattr(builtins, type(error).__name__, None) is type(error)
            if is_builtin and type(error) is not LookupError:
                raise

    survive(exchange.response.body, read)
