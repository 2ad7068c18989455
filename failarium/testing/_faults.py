"""Conformance checks for fault actions."""

import copy
import json
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from failarium import sdk
from failarium._model import decode
from failarium._model.faults import Fault, Mutation
from failarium._model.tape import Exchange, Tape
from failarium._traffic.faults import actions
from failarium._traffic.faults.injector import target
from failarium._traffic.faults.selectors import Facts, reader_for
from failarium.testing._adapters import damaged
from failarium.testing._promises import expect, promise

_FOREIGN = (
    sdk.Response(),
    sdk.Response(status=500, frames=(sdk.Frame(b"<h1>Server error</h1>"),)),
    sdk.Response(frames=(sdk.Frame(bytes(range(256))),)),
    sdk.Response(frames=(sdk.Frame(b"[null, 7]"),)),
)


def check_fault_action(
    action: sdk.FaultAction | str | Mapping[str, Any],
    samples: Iterable[Exchange | tuple[sdk.Request, sdk.Response]],
) -> None:
    """Raise `AssertionError`, naming the broken promise, unless `action` keeps its contract.

    Args:
        action: An action, or an installed one as a plan spells it: `{"operation": NAME, ...}`.
        samples: Exchanges, as for `check_adapter`. The action must fire on at least one. Each is
            also split, cut and damaged in many ways.
    """
    plugin = actions.build(Mutation.of(action)) if isinstance(action, str | Mapping) else action
    with promise(
        "a fault action is an attrs class whose options come back from JSON as they were", plugin
    ):
        mutation = Mutation.of(plugin)
        expect(decode.strict().structure(json.loads(mutation.options), type(plugin)), plugin)

    def applied(exchange: Exchange, response: sdk.Response) -> sdk.Delivery | None:
        facts = Facts.of(attrs.evolve(exchange, response=response), reader_for(Tape(), None), ())
        meaning = target(facts, Fault(id="sample", mutations=[mutation]))
        before = copy.deepcopy(meaning)
        delivery = actions.apply(plugin, response, meaning)
        expect((meaning.calls, meaning.results), (before.calls, before.results))
        return delivery

    fires = False
    for number, sample in enumerate(samples, 1):
        if not isinstance(sample, Exchange):
            sample = Exchange(request=sample[0], response=sample[1])
        response, label = sample.response, f" (sample {number}, {sample.request.url})"
        with promise(f"a fault action is pure, and gives a Delivery or None{label}", plugin):
            delivery = applied(sample, response)
            expect(applied(sample, response), delivery)
        with promise(f"a fault action gives None when it changes nothing{label}", plugin):
            expect(delivery == sdk.Delivery(response), False)
        with promise(
            f"a fault action acts alike, wherever the network split the body{label}", plugin
        ):
            body = response.body
            frames = tuple(sdk.Frame(body[at : at + 7]) for at in range(0, len(body), 7))
            split = applied(sample, attrs.evolve(response, frames=frames))
            expect(split and split.response.body, delivery and delivery.response.body)
        for how, other in [*damaged(response), *(("of another kind", r) for r in _FOREIGN)]:
            with promise(f"a fault action copes with a response {how}{label}", plugin):
                applied(sample, other)
        fires |= delivery is not None
    with promise("a fault action fires on at least one sample", plugin):
        expect(fires, True)
