"""No credential reaches a case's file, and the case replays without it."""

import base64
import gzip
import json
import sys
from itertools import accumulate

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

import failarium as fa
from failarium._redact.messages import rewrite
from failarium._redact.secrets import Redactor
from support.archives import members
from support.origin import capture_script, origin, script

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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


SECRET = "Zq8vLm3K" + "p0Xw7Rt2Yb"


def test_credentials_in_headers_and_bodies_are_nowhere_in_the_file(project, tmp_path):
    issued = {
        "refresh_token": f"a{SECRET}",
        "accounts": [{"accessToken": f"b{SECRET}"}, {"accessToken": f"c{SECRET}"}],
        "result": json.dumps({"client_secret": f"d{SECRET}"}),
        "xml": f"<SecretAccessKey>e{SECRET}</SecretAccessKey>",
    }
    source = """
        secret = open("backwards").read()[::-1]
        print("before", "f" + secret, fetch("/echo?q=f" + secret).status)
        names = ["X-RapidAPI-Key", "X-Auth-Key", "X-Functions-Key", "DD-APPLICATION-KEY"]
        fetch("/", headers={name: name + secret for name in names}).read()
        fetch("/", b"user=a&pwd=f" + secret.encode()).read()
        part = ["--b", 'Content-Disposition: form-data; name="password"', "", "g" + secret, "--b--"]
        fetch("/", "\\r\\n".join(part).encode(), {"Content-Type": "multipart/form-data"}).read()
        said = json.load(fetch("/", {"user": {"password": "hun" + "ter"}}))
        print(said, len({account["accessToken"] for account in said["accounts"]}))
    """
    with origin(lambda visit: visit.reply(json.dumps(issued))) as server:
        case = capture_script(project, source, server.url, {"backwards": SECRET[::-1]})

    everything = stored(case, tmp_path)

    assert SECRET not in everything
    assert "hunter" not in everything
    assert case.expected.stdout.endswith(b" 2\n")


def test_ordinary_values_in_the_places_of_credentials_stay(project):
    said = {
        "logprobs": [{"token": " international"}, {"token": "_REQUEST_HEADERS"}],
        "errors": {"password": "is too short"},
        "shell": {"pwd": "/srv/shop/checkout", "first_pass": "reads well enough"},
        "shown": {"password": "********", "api_key": "${SHOP_API_KEY}", "secret": "\ud800"},
        "credentials": "same-origin",
        "eos_token": "<|endoftext|>",
        **dict.fromkeys(["signature", "key", "next_page_token", "prompt_cache_key"], SECRET),
    }
    cookie = ("Set-Cookie", "tz=America/New_York; Path=/")
    source = """
        def user_preferences():
            headers = {"Cookie": "tz=America/New_York", "Idempotency-Key": "9f86d081884c7d65"}
            return fetch("/kv?key=user_preferences", headers=headers)
        print(user_preferences().headers["Set-Cookie"])
    """
    with origin(lambda visit: visit.reply(json.dumps(said), headers=[cookie])) as server:
        case = capture_script(project, source, server.url)

    assert json.loads(case.tape[0].response.body) == said
    assert "failarium-secret" not in repr([case.tape[0], case.files["main.py"]])
    assert fa.replay(case).matched


def jwt(**claims):
    parts = [json.dumps({"alg": "HS256"}), json.dumps(claims), SECRET]
    return ".".join(base64.urlsafe_b64encode(p.encode()).decode().rstrip("=") for p in parts)


@pytest.mark.slow
def test_a_jwt_stays_one_that_a_client_can_decode_but_no_server_accepts(project, tmp_path):
    token = jwt(sub="robot-7", exp=4102444800, email="ada@mail.test")
    source = """
        import base64
        answer = fetch("/token")
        cookie = answer.headers["Set-Cookie"].removeprefix("session=")
        for token in (json.load(answer)["access_token"], cookie, open("token").read()):
            claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
            fetch("/" + claims["sub"], {"as": token}, {"Authorization": "Bearer " + token}).read()
            print(token, claims["exp"])
    """
    old = [{"access_token": "kept"}, {"log": f"\n{token}"}]
    body, headers = (
        json.dumps({"access_token": token, "old": old}, indent=1),
        [("Set-Cookie", f"session={token}")],
    )
    with (
        origin(lambda visit: visit.reply(body, headers=headers)) as server,
        pytest.warns(fa.FailariumWarning, match="a program that verifies it may not replay"),
    ):
        case = capture_script(project, source, server.url, {"token": token})

    _, claims, signature = case.files["token"].split(b".")

    everything = stored(case, tmp_path)
    assert not any(part in everything for part in token.split(".")[1:])
    assert json.loads(base64.urlsafe_b64decode(claims + b"==")) == (
        {"sub": "robot-7", "exp": 4102444800, "email": "failarium-secret-claim"}
    )
    assert json.loads(case.tape[0].response.body)["old"] == [
        {"access_token": "kept"},
        {"log": "\n" + case.files["token"].decode()},
    ]
    assert signature == b"failarium-secret-jwt"
    shared = fa.share(case)
    assert (shared.still_fails, shared.redacted) == (True, ())


def test_a_case_that_was_redacted_by_other_rules_replays_by_those(project):
    """The first release hid every long `key`, and left a password in JSON and in output."""
    source = f"""
        key, password = "user_" + "preferences", "{SECRET[:9]}" + "{SECRET[9:]}"
        print(key, password, fetch("/?key=" + key, {{"password": password}}).status)
    """
    request = fa.sdk.Request(
        url="http://shop.test/?key=failarium-secret-key",
        headers=[("Content-Type", "application/x-www-form-urlencoded")],
        body=json.dumps({"password": SECRET}).encode(),
    )
    exchange = fa.Exchange(request=request, response=fa.sdk.Response())
    case = fa.Case(
        command=[sys.executable, "-Sc", script(source), "http://shop.test"],
        tape=fa.Tape(mode="proxy", exchanges=[exchange]),
        expected=fa.Outcome(exit_code=0, stdout=f"failarium-secret-key {SECRET} 200\n".encode()),
    )

    assert fa.replay(case).matched
