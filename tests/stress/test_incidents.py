"""InfernoSIM's incidents as cases, and its matching rules."""

import gzip
import hashlib
import json
from base64 import b64encode

import pytest

import failarium as fa
from support.faulting import SHOP, exchange, played, post, recording
from support.incidents import RECORDS, SAFE, logged, write_incident
from support.tools import cli_json, refused

pytestmark = pytest.mark.filterwarnings("ignore:the tape has no answer")


@pytest.fixture
def imported(tmp_path):
    return lambda *records: fa.import_incident(write_incident(tmp_path / "i", records, None))


def b64(data):
    return b64encode(data).decode()


@pytest.mark.slow
def test_an_imported_case_keeps_its_plan_and_its_spans(tmp_path):
    incident = write_incident(tmp_path / "incident")
    (incident / "agent-spans.jsonl").write_text("{}\n")

    cli_json("import", incident, "--out", tmp_path / "i.failarium")
    case = fa.Archive.read(tmp_path / "i.failarium")

    assert case.id == fa.import_incident(incident).id
    assert case.files[".failarium/agent-spans.jsonl"] == b"{}\n"
    assert fa.stress_plan(case) == fa.stress_plan(incident)
    assert fa.replay(case, program=SAFE).matched


def test_frames_codings_and_failures_are_read_and_secrets_are_not_kept(imported):
    chunks = [b"data: 1\n", b"\ndata: 2\n\n"]
    frames = [
        {"delay": 250_000_000, "bodyB64": b64(c), "bodySha256": hashlib.sha256(c).hexdigest()}
        for c in chunks
    ]
    zipped = {"responseHeaders": {"Content-Encoding": ["gzip"]}}
    case = imported(
        logged(SHOP, {}, {}, responseFrames=frames, headers={"X-Api-Key": ["hunter2-hunter2"]}),
        logged(SHOP, {}, {}, responseBodyB64=b64(gzip.compress(b"plain")), **zipped),
        logged(SHOP, {}, {}, status=0, responseHeaders=None),
    )

    assert [(f.data, f.delay) for f in case.tape[0].response.frames] == [(c, 0.25) for c in chunks]
    assert "hunter2" not in repr(case.tape[0].request.headers)
    assert (case.tape[1].response.body, case.tape[2].response.status) == (b"plain", 502)


def test_what_cannot_be_replayed_is_left_out_with_a_warning(imported):
    tunnel = RECORDS[0] | {"method": "CONNECT", "url": "db.test:5432"}

    with pytest.warns(fa.FailariumWarning, match="tunnel|'Other'") as caught:
        case = imported({"type": "Other"}, tunnel, RECORDS[0])

    assert (len(case.tape), len(caught)) == (1, 2)


def test_a_call_logged_without_its_body_answers_any_body(imported):
    case = imported(*(logged(f"{SHOP}/a", {}, n, bodyB64=None) for n in (1, 2)))

    answers, _ = played(case, lambda: [post("/a", {"x": 1}), post("/a", {"x": 2}), post("/b")])

    assert [answers[0].json(), answers[1].json(), answers[2].status_code] == [1, 2, 424]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"bodyB64": "@@"}, "base64"),
        ({"status": "200"}, r"\$\.status"),
        ({"url": "/relative"}, "absolute"),
        ({"responseHeaders": {"A": ["b\r\nC: d"]}}, "line break"),
        ({"responseFrames": [{"bodyB64": "", "bodySha256": "00"}]}, "SHA-256"),
        ({"responseFrames": [{"delay": 61 * 10**9}]}, "delay"),
    ],
)
def test_a_bad_record_is_refused_with_its_line(imported, change, said):
    with refused("format_error", f"outbound.log, line 2, .*{said}"):
        imported(RECORDS[0], RECORDS[1] | change)


def test_a_folder_with_no_traffic_is_no_incident(tmp_path, imported):
    with refused("format_error", "not an incident"):
        fa.stress_plan(tmp_path)
    with refused("format_error", "no traffic"):
        imported()


def answered(matching, *requests):
    """The recorded answer that each request gets, or None for a miss."""
    tape = [
        exchange("/a?page=1&at=5", n, {"n": n, "trace": "x"}, headers=[("X-Team", f"t{n}")])
        for n in (1, 2)
    ]
    case = recording(*tape, rules=fa.Rules(matching=matching))
    answers, _ = played(case, lambda: [post(url, body, headers=h) for url, body, h in requests])
    return [json.loads(answer.text) if answer.is_success else None for answer in answers]


def test_what_is_always_ignored_leaves_the_rest_to_be_compared():
    matching = fa.PlanMatching(ignored_query_parameters=["at"], ignored_json_paths=["$.trace"])
    requests = [("/a?page=1", {"n": 2}), ("/a?page=2", {"n": 1}), ("/a?page=1", {"n": 3})]

    assert answered(matching, *((url, body, {}) for url, body in requests)) == [2, None, None]


def test_a_rule_compares_only_what_it_says():
    def under(*requests, **rule):
        return answered(fa.PlanMatching(rules=[fa.MatchRule(**rule)]), *requests)

    url, second = "/a?at=5&page=1", {"n": 2, "trace": "y"}
    assert under(*[("/b?at=5&page=1", {}, {})] * 3, path_regex="^/[ab]$") == [1, 2, 2]
    assert under((url, second, {}), compare_json=True) == [None]
    assert under((url, second, {}), compare_json=True, jsonpath_regex={"$.trace": "^y"}) == [2]
    assert under((url, second, {}), jsonpath_regex={"$.trace": "^z"}) == [None]
    assert under(("/a?page=1&at=9", {}, {}), ("/a?page=1", {}, {}), query_regex={"at": "9"}) == [
        1,
        None,
    ]
    team = [(url, {}, {"X-Team": "t2"}), (url, {}, {})]
    assert under(*team, header_regex={"x-team": "^t"}) == [1, None]
    usual = ["accept", "accept-encoding", "content-type", "user-agent"]
    assert under(*team, compare_headers=True, ignored_headers=usual) == [2, None]
    assert under((url, second, {}), methods=["GET"]) == [None]
