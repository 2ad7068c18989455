"""No credential reaches a case's file, and the case replays without it."""

import base64
import gzip
import json
from itertools import accumulate

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

import failarium as fa
from failarium._redact.messages import rewrite
from failarium._redact.secrets import Redactor
from support.archives import members
from support.origin import capture_script, origin

KEY = "k3y/with+odd=parts-0123456789"


def stored(case, tmp_path):
    """Every byte that the archive holds, unpacked, and the tape's bodies joined as well."""
    content = members(fa.Archive.write(case, tmp_path / "case.failarium"))
    lines = zstandard.decompress(content.pop("tape.jsonl.zst"))
    bodies = [message.body for e in case.tape for message in (e.request, e.response)]
    return b"".join([lines, *bodies, *content.values()]).decode(errors="replace")


def leak(visit):
    key = json.loads(visit.body)["key"]
    visit.stream()
    visit.chunk(f'data: {{"raw": "{key[:9]}')
    visit.chunk(f'{key[9:]}"}}\n\n')
    for piece in ("it is " + key[:5], key[5:20], key[20:] + "."):
        visit.chunk(f"data: {json.dumps({'delta': piece})}\n\n")
    visit.chunk("")


EVERYWHERE = """
    from urllib.parse import quote
    key = os.environ.get("SHOP_KEY") or open("key.txt").read()
    print("using", key, "." * 100_000, file=sys.stderr)
    stream = fetch(f"/?api_key={quote(key)}&q={quote(key)}", {"key": key}, {"X-Custom": key})
    events = [json.loads(line[5:]) for line in stream if line.strip()]
    print(events[0]["raw"] == key, "".join(event["delta"] for event in events[1:]))
"""


@pytest.mark.parametrize("named", [True, False], ids=["named", "known only by its use"])
def test_a_key_is_nowhere_in_the_file_and_replay_needs_none(project, tmp_path, monkeypatch, named):
    monkeypatch.setenv("SHOP_KEY", KEY)
    options = {"secrets": ["SHOP_KEY"]} if named else {"files": {"key.txt": KEY}}
    with origin(leak) as server:
        case = capture_script(project, EVERYWHERE, server.url, **options)
    monkeypatch.setenv("SHOP_KEY", "another-key-altogether")

    everything = stored(case, tmp_path)

    assert json.loads(server.visits[0][3]) == {"key": KEY}
    assert not any(part in everything for part in (KEY[:5], "odd", KEY[20:]))
    assert len(case.tape[0].response.frames) == 5
    assert case.expected.stdout.startswith(b"True it is failarium-secret-")
    assert fa.replay(case).matched


def test_cookies_stay_apart_and_in_order_and_still_work(project, tmp_path):
    cookies = [
        "session=0f9a8b7c6d5e4f3a2b1c; Expires=Wed, 21 Oct 2099 07:28:00 GMT; HttpOnly",
        "pin=s3cr; Path=/",
    ]

    def respond(visit):
        visit.reply("hello", headers=[("Set-Cookie", c) for c in cookies if visit.path == "/in"])

    with origin(respond) as server:
        source = """
            jar = urllib.request.HTTPCookieProcessor()
            urllib.request.install_opener(urllib.request.build_opener(jar))
            print(fetch("/in").headers.get_all("Set-Cookie")[0], fetch("/me").read())
            print([(cookie.name, cookie.expires) for cookie in jar.cookiejar])
        """
        case = capture_script(project, source, server.url)

    result = fa.replay(case)

    assert [value for name, value in case.tape[0].response.headers if name == "Set-Cookie"] == [
        "session=failarium-secret-session; Expires=Wed, 21 Oct 2099 07:28:00 GMT; HttpOnly",
        "pin=failarium-secret-pin; Path=/",
    ]
    assert result.matched
    assert result.outcome.traffic.tape[1].request.header("cookie") == (
        "session=failarium-secret-session; pin=failarium-secret-pin"
    )
    assert "0f9a8b7c" not in stored(case, tmp_path)


def test_issued_tokens_key_shapes_and_form_fields_are_removed_and_ids_are_not(project, tmp_path):
    token, shaped = "tok_5f2a9c1e7b3d8a64", "ghp_" + "a1B2" * 9
    harmless = ["call_Ab3dEf6hIj9kLm2nOp5qRs8t", base64.b64encode(bytes(range(90))).decode()]

    def respond(visit):
        said = {"access": token, "file": f"line\n{shaped}", "ids": harmless}
        visit.reply(gzip.compress(json.dumps(said).encode()), 200, [("Content-Encoding", "gzip")])

    with origin(respond) as server:
        source = """
            import gzip
            login = fetch("/login", b"user=a&password=hun" + b"ter2")
            said = json.loads(gzip.decompress(login.read()))
            bearer = {"Authorization": "Bearer " + said["access"]}
            fetch("/me?page_token=next-page-please", headers=bearer).read()
            print(said["access"], said["ids"])
        """
        case = capture_script(project, source, server.url)

    everything = stored(case, tmp_path)

    assert not any(secret in everything for secret in (token, shaped, "hunter2"))
    assert json.loads(case.tape[0].response.body)["ids"] == harmless
    assert case.tape[1].request.url.endswith("next-page-please")
    assert fa.replay(case).matched


@given(st.lists(st.sampled_from([b"a", b" ", KEY.encode()])), st.lists(st.integers(0, 20)))
def test_frames_are_redacted_alike_wherever_they_were_cut(parts, sizes):
    body, redactor = b"".join(parts), Redactor({"K": KEY})
    cuts = [0, *accumulate(sizes)]
    frames = [fa.sdk.Frame(body[a:b]) for a, b in zip(cuts, [*cuts[1:], None], strict=True)]

    redacted = rewrite(frames, redactor.spans)

    assert len(redacted) == len(frames)
    assert b"".join(frame.data for frame in redacted) == redactor.scrub(body)
