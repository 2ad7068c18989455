"""Version 2 of the archive is as specified, and a tape costs what is distinct in it."""

import base64
import hashlib
import json
import pickle
import shutil
import tracemalloc

import attrs
import jsonschema
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

import failarium as fa
from failarium._model.tape import Exchange
from failarium.sdk import Frame, Request, Response
from support.archives import edit_manifest, manifest_of, members, pack
from support.tools import REPOSITORY, refused

SPEC = REPOSITORY / "spec"
VECTOR = SPEC / "vectors" / "archive-v2" / "conversation.failarium"
EXPECTED = json.loads(VECTOR.with_name("expected.json").read_text())[VECTOR.name]
TAPE = "tape.jsonl.zst"


def lines_of(path):
    return [json.loads(line) for line in zstandard.decompress(members(path)[TAPE]).splitlines()]


def digest_as_specified(settings, *records):
    def sha(data):
        return hashlib.sha256(data).digest()

    def h(*value):
        return sha(json.dumps(value, separators=(",", ":")).encode()).hex()

    nodes, exchanges = [], []
    for record in records:
        if e := record.get("exchange"):
            asked = [e["method"], e["url"], e["request_headers"], nodes[e["request_body"]][1].hex()]
            answered = [e["status"], e["response_headers"], e["ending"]]
            exchanges.append(
                h(asked, answered, e["frames"], sha(nodes[e["response_body"]][0]).hex())
            )
        elif parts := [nodes[n] for n in record.get("join", ())]:
            data, digests = (b"".join(side) for side in zip(*parts, strict=True))
            nodes.append((data, sha(b"\1" + digests)))
        else:
            data = (
                record["text"].encode() if "text" in record else base64.b64decode(record["base64"])
            )
            nodes.append((data, sha(b"\0" + data)))
    adapters = [[a["name"], a["options"]] for a in settings["adapters"]]
    notes = [[n["kind"], n["what"], n["url"]] for n in settings["notes"]]
    return h(
        settings["mode"], settings["base_urls"], settings["ignore"], adapters, notes, exchanges
    )


def test_the_vector_opens_replays_and_is_written_again_as_it_is(tmp_path):
    case = fa.Archive.read(VECTOR)
    recut = [
        attrs.evolve(e, request=attrs.evolve(e.request, body=e.request.body)) for e in case.tape
    ]

    again = attrs.evolve(case, tape=attrs.evolve(case.tape, exchanges=recut))

    assert case.id == again.id == EXPECTED["case_id"]
    assert lines_of(fa.Archive.write(again, tmp_path / "again")) == lines_of(VECTOR)
    assert fa.replay(case).matched


def test_the_vector_follows_the_schema_and_the_rule_for_digests():
    schema = json.loads((SPEC / "archive-v2.schema.json").read_text())
    settings, *records = lines_of(VECTOR)

    jsonschema.validate(manifest_of(VECTOR), schema)
    jsonschema.validate(settings, {"$defs": schema["$defs"], "$ref": "#/$defs/settings"})
    jsonschema.validate(records, {"$defs": schema["$defs"], "items": {"$ref": "#/$defs/record"}})
    assert digest_as_specified(settings, *records) == EXPECTED["tape_digest"]


bodies = st.lists(st.sampled_from([b"},", "é".encode() * 999, b"\xff" * 300]) | st.binary()).map(
    b"".join
)


@pytest.mark.slow
@given(st.lists(st.tuples(bodies, st.lists(st.binary())), min_size=1, max_size=4))
def test_any_bodies_come_back_from_a_file_and_a_pickle(tmp_path, pairs):
    tape = fa.Tape(
        Exchange(
            request=Request(url="http://a.test/", body=body),
            response=Response(frames=tuple(Frame(data, 0.002) for data in frames)),
        )
        for body, frames in pairs
    )
    path = fa.Archive.write(fa.Case(command=["a"], tape=tape), tmp_path / "case", force=True)

    read = fa.Archive.read(path).tape

    assert read == tape == pickle.loads(pickle.dumps(tape))
    assert [exchange.request.body for exchange in read] == [body for body, _ in pairs]


@pytest.mark.slow
@pytest.mark.parametrize("window", [300, 100], ids=["growing history", "sliding window"])
def test_memory_pickles_and_files_follow_distinct_content(tmp_path, window):
    said = [
        json.dumps({"content": hashlib.shake_128(b"%d" % n).hexdigest(500)}) for n in range(300)
    ]
    bodies = (",".join(said[max(n - window, 0) : n]).encode() for n in range(300))

    tracemalloc.start()
    tape = fa.Tape(Exchange(request=Request(url="/", body=b), response=Response()) for b in bodies)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    path = fa.Archive.write(fa.Case(command=["a"], tape=tape), tmp_path / "case")

    assert max(held, len(pickle.dumps(tape)), path.stat().st_size) < tape.size / 10


def exchange(**changes):
    return {"exchange": {**lines_of(VECTOR)[-1]["exchange"], **changes}}


def doubling(times):
    first = sum("exchange" not in line for line in lines_of(VECTOR)[1:])
    return [{"text": ""}, *({"join": [first + n] * 1000} for n in range(times))]


@pytest.mark.parametrize(
    ("added", "code"),
    [
        ([exchange()], "integrity_error"),
        ([exchange(request_body=999)], "format_error"),
        ([exchange(frames=[[1, 0]])], "format_error"),
        ([exchange(frames=[[3]])], "format_error"),
        ([exchange(status="200")], "format_error"),
        ([exchange(response_headers=[["alone"]])], "format_error"),
        ([{"text": "\ud800"}], "format_error"),
        ([{"base64": "!"}], "format_error"),
        ([{}], "format_error"),
        (doubling(6), "limit_exceeded"),
    ],
)
def test_a_tape_with_a_bad_line_is_refused(tmp_path, added, code):
    text = "".join(json.dumps(line) + "\n" for line in lines_of(VECTOR) + added)
    content = {**members(VECTOR), TAPE: zstandard.compress(text.encode())}

    with refused(code):
        fa.Archive.read(pack(tmp_path / "bad", content.items()))


def test_a_tape_that_is_cut_huge_missing_or_in_version_1_is_refused(tmp_path):
    content = members(VECTOR)
    huge = b"\x28\xb5\x2f\xfd\xc0\x00" + (1 << 40).to_bytes(8, "little") + b"\x01\x00\x00"

    with refused("integrity_error"):
        fa.Archive.read(pack(tmp_path / "a", {**content, TAPE: content[TAPE][:-9]}.items()))
    with refused("limit_exceeded"):
        fa.Archive.read(pack(tmp_path / "a", {**content, TAPE: huge}.items()))
    with refused("format_error"):
        fa.Archive.read(pack(tmp_path / "a", [p for p in content.items() if p[0] != TAPE]))
    with refused("format_error"):
        copy = shutil.copy(VECTOR, tmp_path / "b")
        fa.Archive.read(edit_manifest(copy, lambda manifest: manifest.update(format_version=1)))
