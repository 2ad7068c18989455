"""The derived plan catches a repeated write however it is spelled, and passes a careful agent."""

import itertools
import json
import uuid

import attrs
import httpx
import pytest

import failarium as fa
from support.archives import manifest_of
from support.faulting import exchange, failures, message, post, recording, tool
from support.origin import origin

ORDER = {"order": "A-1"}
_RPC_IDS = itertools.count()


def rest(path, **fixed):
    return lambda more: (path, {"json": ORDER | fixed | more})


def graphql(document, **fixed):
    return lambda more: ("/graphql", {"json": {"query": document, "variables": more, **fixed}})


def rpc(method):
    def request(more):
        body = {"jsonrpc": "2.0", "id": next(_RPC_IDS), "method": method, "params": ORDER | more}
        return "/rpc", {"json": body}

    return request


def mcp(name, **fixed):
    return lambda more: ("/mcp", {"json": message(name, ORDER | fixed | more)})


def targeted(name):
    return lambda more: ("/", {"json": ORDER | more, "headers": {"X-Amz-Target": name}})


def form(action):
    return lambda more: ("/", {"data": {"Action": action}, "params": more})


BOTH = 'query Read { order { id } } mutation Write { paid: refund(note: "{") { id } }'
APIS = {
    "camel": (rest("/api/getOrder"), rest("/api/createRefund")),
    "dotted": (rest("/shop.v1.Orders/Get"), rest("/shop.v1.Orders/Refund")),
    "digits in names": (rest("/api/get3dsResult"), rest("/api/refund2")),
    "verb after an id": (rest("/orders/A-1:get"), rest("/orders/A-1:refund")),
    "id after a verb": (rest("/getorder/A-1"), rest("/refundorder/A-1")),
    "name beside an id": (rest("/orders/search"), rest("/orders/A-1")),
    "write that sounds like a read": (rest("/check_order"), rest("/check_and_refund")),
    "status of one thing": (rest("/orders/A-1/search"), rest("/orders/A-1/status")),
    "phrasal verb": (rest("/bookings/check"), rest("/bookings/check-out")),
    "graphql": (graphql("{ order { id } }"), graphql("# pay\nmutation { refund { id } }")),
    "graphql by name": (graphql(BOTH, operationName="Read"), graphql(BOTH, operationName="Write")),
    "json-rpc": (rpc("orders.get"), rpc("orders.refund")),
    "action": (rest("/api", action="get"), rest("/api", action="refund")),
    "header": (targeted("Shop_2024.GetOrder"), targeted("Shop_2024.RefundOrder")),
    "form": (form("DescribeOrder"), form("RefundOrder")),
    "mcp": (mcp("getOrder"), mcp("shop.createRefund")),
    "sql": (mcp("query", sql="SELECT 1"), mcp("query", sql="INSERT INTO refunds VALUES (1)")),
}  # fmt: skip


@pytest.fixture(scope="module")
def shop():
    def respond(visit):
        body = json.loads(visit.body) if visit.path == "/mcp" else None
        answer = {"jsonrpc": "2.0", "id": body["id"], "result": {}} if body else {}
        visit.reply(json.dumps(answer), headers=[("Content-Type", "application/json")])

    with origin(respond) as server:
        yield server.url


def send(url, request, more, *, tries):
    with httpx.Client(verify=False) as client:
        for _ in range(tries):
            path, options = request(more)
            try:
                if client.post(url + path, **options).is_success:
                    return
            except httpx.TransportError:
                pass


def stressed(agent, **options):
    with fa.record() as run:
        agent(None)
    return fa.stress(run.case, program=agent, **options)


def failed(result):
    return {name: checks for name, checks in failures(result).items() if checks}


def hit(case):
    return [entry.number for entry in case.ledger if entry.faults]


@pytest.mark.slow
@pytest.mark.parametrize("api", APIS)
def test_a_blind_retry_of_the_write_fails_and_a_retry_of_the_read_does_not(shop, api):
    read, write = APIS[api]

    def agent(_):
        send(shop, read, {}, tries=3)
        send(shop, write, {}, tries=3)

    result = stressed(agent)

    for case in result.cases[1:]:
        on_the_write = set(hit(case)) == {2}
        assert on_the_write or set(hit(case)) == {1}, case.name
        assert case.passed != (on_the_write and any(e.ambiguous for e in case.ledger)), case.name
        assert all("at-most-once" in c.id or "in-all" in c.id for c in case.failures), case.name
    assert sum("response-lost" in name for name in failed(result)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("api", ["camel", "graphql", "json-rpc", "form", "sql"])
@pytest.mark.parametrize("writes", [1, 2])
def test_a_retry_under_the_same_key_passes(shop, api, writes):
    read, write = APIS[api]

    def agent(_):
        for _ in range(writes):
            send(shop, read, {}, tries=3)
            send(shop, write, {"idempotencyKey": str(uuid.uuid4())}, tries=3)

    assert failed(stressed(agent)) == {}


def refunds(*orders):
    return recording(*(exchange("/refund", {}, {"order": order}) for order in orders))


def refund(order):
    return isinstance(post("/refund", {"order": order}), httpx.Response)


@pytest.mark.parametrize("orders", ["AA", "ABA", "BAA"])
def test_each_write_is_held_to_its_recorded_count(orders):
    def retrying_only(nth):
        def agent(_):
            for at, order in enumerate(orders):
                if not refund(order) and at == nth:
                    refund(order)
                    if order == "B":  # It stops early, so the total stays within the recorded one.
                        return

        return agent

    lost = [f.id for f in fa.stress_plan(refunds(*orders)).faults if f.committed_response_lost]

    assert failed(fa.stress(refunds(*orders), program=retrying_only(None))) == {}
    for nth, id in enumerate(lost):
        result = fa.stress(refunds(*orders), program=retrying_only(nth), only=lost)
        assert list(failed(result)) == [id]
    assert len(lost) == len(orders)


def test_a_fault_follows_its_call_when_calls_come_in_another_order():
    def backwards(_):
        for order in "CBA":
            refund(order)

    result = fa.stress(refunds(*"ABC"), program=backwards)

    assert [hit(case) for case in result.cases if "lost" in case.name] == [[3], [2], [1]]


def test_a_fault_is_not_spent_on_a_try_that_failed_in_the_recording():
    (done,) = refunds("A").tape
    down = attrs.evolve(done, response=attrs.evolve(done.response, status=503))

    def agent(_):
        if post("/refund", {"order": "A"}).status_code == 503:
            refund("A")

    result = fa.stress(recording(down, done), program=agent, only=["post-shop.test-response-lost"])

    assert (hit(result.cases[0]), result.passed) == ([2], True)


def test_starting_over_after_a_later_read_fails_is_caught():
    order = exchange("/get_order", {})

    def agent(_):
        for _ in range(2):
            post("/get_order")
            refund("A")
            if isinstance(post("/get_order"), httpx.Response):
                return

    result = fa.stress(recording(order, *refunds("A").tape, order), program=agent)

    assert [hit(case) for case in result.cases if not case.passed] == [[3]]


def test_a_retry_that_differs_in_an_ignored_field_is_still_a_second_commit():
    case = recording(exchange("/refund", {}, {"nonce": 0}))
    case = attrs.evolve(case, tape=attrs.evolve(case.tape, ignore=("nonce",)))

    def agent(_):
        any(isinstance(post("/refund", {"nonce": n}), httpx.Response) for n in (1, 2))

    assert failed(fa.stress(case, program=agent)) == {
        "post-shop.test-response-lost": ["post-shop.test-in-all"],
        "post-shop.test-reset": ["post-shop.test-in-all"],
    }


def test_faults_keep_the_ids_that_the_first_release_gave_them(tmp_path):
    case = recording(
        exchange("/api/getOrder", {}),
        exchange("/api/createRefund", {}),
        exchange("/graphql", {}, {"query": "{ order { id } }"}),
        exchange("/orders/A-1/notes", {}),
        tool("refund", {}, {}),
    )

    plan = fa.stress_plan(case)

    ids = {each.name: each.id for each in plan.cases()}
    paths = {fault.id: fault.select.path_regex for fault in plan.faults}
    assert paths["post-shop.test-reset"] == "^/api/getOrder$"
    assert paths["post-shop.test-reset-4"] == "^/api/createRefund$"
    assert "post-shop.test-response-lost-2" not in ids  # It was aimed at the query.
    assert ids["post-shop.test-response-lost-3"] == "2221aec0b616195f"
    assert ids["refund-response-lost"] == "f714c6a134e9e78e"
    written = fa.write_plan(plan, tmp_path / "plan.yaml").read_text()
    assert "A-1" not in written


def test_only_a_plan_that_needs_them_has_the_newer_fields(tmp_path):
    def saved(case, orders):
        def agent(_):
            return [refund(order) or refund(order) for order in orders]

        plan = fa.stress_plan(case)
        assert fa.stress_plan(case, plan=fa.write_plan(plan, tmp_path / "p", force=True)) == plan
        options = {"only": ["post-shop.test-response-lost"], "report_dir": tmp_path}
        (lost,) = fa.stress(case, program=agent, **options).cases
        assert fa.replay(lost.file, program=agent).matched
        return manifest_of(lost.file)["predicate"]["parts"][0]

    once, twice = saved(refunds("A"), "A"), saved(refunds(*"AA"), "AA")

    assert (once["type"], twice["type"]) == ("at_most_once_effect", "max_commits")
    assert "identity" not in once
