import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from failarium import sdk

SSE = "text/event-stream"


def response(media_type, *reads):
    frames = tuple(sdk.Frame(data, 0.5) for data in reads)
    return sdk.Response(headers=(("Content-Type", media_type),), frames=frames)


@pytest.mark.parametrize(
    ("media_type", "body", "values"),
    [
        (SSE, b'event: a\ndata: {"n": 1}\n\n: ping\n\ndata: [DONE]\n\n', [{"n": 1}, None, None]),
        (SSE, b'\xef\xbb\xbfdata:[1,\r\ndata: 2]\r\n\r\ndata: 3\r\rdata: {"cu', [[1, 2], 3, None]),
        ("application/json", b"data: 1\n\ndata: 2\n\n", [1, 2]),
        ("application/x-ndjson", b'{"n": 1}\r\n\n{"n": 2}', [{"n": 1}, {"n": 2}]),
        ("text/plain", b'{"n": 1}\n{"n": 2}\n', [{"n": 1}, {"n": 2}]),
        ("application/json-seq", b"\x1e[\n1]\n\x1e2\n", [[1], 2]),
        ("application/json", b'{\n"n": 1\n}\n', [{"n": 1}]),
        ("image/png", bytes(range(256)), [None]),
        (SSE, b"", []),
    ],
)
def test_events_are_found_wherever_the_reads_fall(media_type, body, values):
    for reads in ([body], [bytes([byte]) for byte in body]):
        assert [event.json() for event in sdk.read_events(response(media_type, *reads))] == values


@pytest.mark.slow
@settings(derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([SSE, "application/x-ndjson", "application/json-seq", "text/plain"]),
    st.lists(st.lists(st.sampled_from([b"data:", b"\n", b"\r", b"\x1e", b"{}"]), min_size=1)),
)
def test_writing_back_keeps_bytes_boundaries_and_delays(media_type, reads):
    original = response(media_type, *map(b"".join, reads))

    assert sdk.write_events(original, sdk.read_events(original)) == original


@pytest.mark.parametrize(
    ("media_type", "before", "after"),
    [
        (
            SSE,
            b"event: a\r\ndata: [1,\r\ndata: 1]\r\nid: 7\r\n\r\n",
            b"event: a\r\ndata: [2]\r\nid: 7\r\n\r\n",
        ),
        ("application/x-ndjson", b"[1]\r\n", b"[2]\r\n"),
        ("application/json-seq", b"\x1e[1]\n", b"\x1e[2]\n"),
        ("application/json", b"[\n 1\n]", b"[2]"),
    ],
)
def test_a_new_payload_keeps_the_framing(media_type, before, after):
    (event,) = sdk.read_events(response(media_type, before))

    assert event.with_json([2]).raw == after
    assert event.with_json(event.json()).raw == before


def test_content_length_follows_the_body():
    original = sdk.Response(headers=(("content-length", "2"),), frames=(sdk.Frame(b"{}"),))

    edited = sdk.write_events(original, [sdk.read_events(original)[0].with_json([1, 2])])

    assert edited.header("Content-Length") == "5"


def test_dumped_json_is_one_line_and_reads_back():
    value = "é\u2028\x85\ud800"

    assert sdk.dump_json(value).decode().splitlines() == ['"é\\u2028\\u0085\\ud800"']
    assert sdk.load_json(sdk.dump_json(value)) == value
