import subprocess
import sys

import attrs
import pytest

from failarium import sdk
from failarium.testing import check_adapter
from failarium_plugins.adapters.generic import Generic
from failarium_plugins.adapters.openai_chat import OpenAIChat
from support.answers import CHAT
from support.histories import RICH
from support.tools import REPOSITORY

CALLS = [("lookup", {"order": "A-1"}), ("ping", {})]


def sample(protocol, stream=True):
    history = [protocol.user("Go"), *protocol.turn([("a", "f", {"n": 1}, "ok")])]
    return protocol.request(history), protocol.answer("Two calls.", CALLS, stream=stream)


@pytest.mark.slow
def test_the_model_adapters_conform(protocol, stream):
    check_adapter(protocol.adapter, [sample(protocol, stream)])


@pytest.mark.slow
def test_the_model_adapters_conform_on_a_request_that_uses_every_rule(protocol):
    check_adapter(protocol.adapter, [(RICH[protocol], sample(protocol)[1])])


@pytest.mark.parametrize("kind", ["model", "tool"])
def test_the_generic_adapter_conforms(kind):
    check_adapter(Generic(host="127.0.0.1", kind=kind), [sample(CHAT, stream=False)])


class Greedy(OpenAIChat):
    def describe(self, request, response):
        return sdk.Meaning(kind="other", route="", key=None)


class Trusting(OpenAIChat):
    def describe(self, request, response):
        for event in sdk.read_events(response)[:-1] if response else []:
            event.json()["choices"][:1]
        return super().describe(request, response)


class Literal(OpenAIChat):
    def describe(self, request, response):
        meaning = super().describe(request, response)
        return meaning and attrs.evolve(meaning, key=request.body.decode())


class CountsReads(OpenAIChat):
    def describe(self, request, response):
        meaning = super().describe(request, response)
        return meaning and attrs.evolve(meaning, text=str(response and len(response.frames)))


class DropsTheFirst(OpenAIChat):
    def with_call(self, response, index, call):
        return super().with_call(response, index if call else 0, call)


class Reformats(OpenAIChat):
    def write_request(self, request, conversation):
        return attrs.evolve(request, body=request.body + b" ")


class KeepsTheModel(OpenAIChat):
    def write_request(self, request, conversation):
        return super().write_request(request, attrs.evolve(conversation, model="test-model"))


class ComposesNoCalls(OpenAIChat):
    def compose(self, request, answer):
        return super().compose(request, attrs.evolve(answer, calls=()))


@pytest.mark.parametrize(
    ("adapter", "promise"),
    [
        (Greedy(), "leaves others' requests alone"),
        ("anthropic", "knows its own exchanges"),
        (Trusting(), "copes with a response with .* it raised TypeError"),
        (Literal(), "whatever the order and spacing"),
        (CountsReads(), "wherever the network split them"),
        (DropsTheFirst(), "drops one call and nothing else"),
        (Reformats(), "unchanged conversation as the same request"),
        (KeepsTheModel(), "a change of `model`"),
        (ComposesNoCalls(), "reads a composed answer as it was given"),
    ],
)
def test_a_broken_promise_is_named(adapter, promise):
    with pytest.raises(AssertionError, match=promise):
        check_adapter(adapter, [sample(CHAT)])


@pytest.mark.slow
def test_the_example_plugin_passes_its_own_tests():
    command = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider"]

    finished = subprocess.run(
        command, cwd=REPOSITORY / "examples/adapter-plugin", capture_output=True, text=True
    )

    assert "2 passed" in finished.stdout, finished.stdout
