from failarium_acme import Acme

from failarium import sdk
from failarium.testing import check_adapter

REQUEST = sdk.Request(
    url="https://api.acme.example/acme/think",
    body=b'{"engine": "a1", "trace": "5f3a", "log": [{"say": "Hi"}, {"ticket": "t1", "gave": 7}]}',
)
RESPONSE = sdk.Response(
    headers=(("Content-Type", "application/x-ndjson"),),
    frames=(
        sdk.Frame(b'{"say": "One more."}\n{"ticket": "t2", '),
        sdk.Frame(b'"use": "add", "with": {"n": 7}}\n'),
    ),
)


def test_it_keeps_the_contract():
    check_adapter(Acme(), [(REQUEST, RESPONSE)])


def test_it_finds_the_call_and_leaves_the_trace_out_of_the_key():
    meaning = Acme().describe(REQUEST, RESPONSE)

    assert meaning.calls == (sdk.ToolCall(id="t2", name="add", arguments={"n": 7}),)
    assert (meaning.quoted, meaning.issued) == (("t1",), ("t2",))
    assert "trace" not in meaning.key
