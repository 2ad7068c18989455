"""Conformance checks for adapters."""

import copy
import json
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any, cast

import attrs

from failarium import sdk
from failarium._model.tape import Exchange
from failarium._util.json_tree import put, walk
from failarium._util.plugins import ADAPTERS
from failarium.testing._promises import expect, promise, spread

_MOST_VARIANTS = 60
"""How many places in one body are cut, and how many are given a value of the wrong type."""
_WRONG: tuple[Any, ...] = (None, 7, "x", [], [None], {})
_FOREIGN = (
    sdk.Request(method="GET", url="https://elsewhere.invalid/"),
    sdk.Request(url="https://elsewhere.invalid/form", body=b'{"name": "value"}'),
    sdk.Request(url="https://elsewhere.invalid/upload", body=bytes(range(256))),
)


def check_adapter(
    adapter: str | sdk.Adapter, samples: Iterable[Exchange | tuple[sdk.Request, sdk.Response]]
) -> None:
    """Raise `AssertionError`, naming the broken promise, unless `adapter` keeps its contract.

    Args:
        adapter: An adapter, or the name under which one is installed.
        samples: Well-formed exchanges in its protocol: a case's tape, or (request, response)
            pairs. Each is also cut, split and damaged in many ways. If the adapter is an
            `sdk.Editor`, each call and text in them is edited. The conversation protocols are
            checked in the same way, where it has them.
    """
    plugin: sdk.Adapter = ADAPTERS.get(adapter)
    pairs = [(s.request, s.response) if isinstance(s, Exchange) else s for s in samples]
    with promise("an adapter is checked on at least one sample", plugin):
        expect(bool(pairs), True)
    for request in _FOREIGN:
        with promise(f"an adapter leaves others' requests alone, such as {request.url}", plugin):
            expect(plugin.describe(request, None), None)
    for number, (request, response) in enumerate(pairs, 1):
        sample = _Sample(plugin, request, response, f" (sample {number}, {request.url})")
        sample.check_reading()
        sample.check_damage()
        if hasattr(plugin, "event_ends"):
            sample.check_framing(cast(sdk.Framer, plugin))
        if isinstance(plugin, sdk.Editor):
            sample.check_editing(plugin)
        if isinstance(plugin, sdk.ConversationReader):
            conversation = sample.check_conversation(plugin)
            if isinstance(plugin, sdk.ConversationWriter):
                sample.check_writing(plugin, plugin, conversation)
        if isinstance(plugin, sdk.Composer):
            sample.check_composing(plugin)


@attrs.frozen
class _Sample:
    adapter: sdk.Adapter
    request: sdk.Request
    response: sdk.Response
    label: str

    def promise(self, words: str) -> AbstractContextManager[None]:
        return promise(f"an adapter {words}{self.label}", self.adapter)

    def meaning(self, response: sdk.Response | None) -> sdk.Meaning:
        meaning = self.adapter.describe(self.request, response)
        if not isinstance(meaning, sdk.Meaning):
            raise AssertionError(f"expected a Meaning, got {meaning!r}")
        return meaning

    def question(self, response: sdk.Response | None) -> tuple[object, ...]:
        meaning = self.meaning(response)
        return meaning.kind, meaning.route, meaning.key, meaning.quoted

    def check_reading(self) -> None:
        with self.promise("knows its own exchanges"):
            meaning = copy.deepcopy(self.meaning(self.response))
        with self.promise("gives the same meaning every time"):
            expect(self.meaning(self.response), meaning)
        with self.promise("takes kind, route, key and quoted from the request alone"):
            expect(self.question(None), self.question(self.response))
        with self.promise("gives keys, arguments and results as JSON values"):
            arguments = [call.arguments for call in meaning.calls]
            json.dumps([meaning.key, arguments, [result.content for result in meaning.results]])
        with self.promise("reads events, wherever the network split them"):
            body = self.response.body
            for size in (7, len(body) + 1):
                frames = tuple(sdk.Frame(body[at : at + size]) for at in range(0, len(body), size))
                expect(self.meaning(attrs.evolve(self.response, frames=frames)), meaning)
        if isinstance(body := sdk.load_json(self.request.body), dict):
            with self.promise("gives one key, whatever the order and spacing of the JSON"):
                text = json.dumps(dict(reversed(body.items())), indent=1)
                other = attrs.evolve(self, request=attrs.evolve(self.request, body=text.encode()))
                expect(other.meaning(None).key, meaning.key)

    def check_damage(self) -> None:
        question = self.question(None)
        for how, response in damaged(self.response):
            with self.promise(f"copes with a response {how}"):
                expect(self.question(response), question)
        whole = sdk.Response(frames=(sdk.Frame(self.request.body),))
        for how, broken in damaged(whole):
            with self.promise(f"copes with a request {how}"):
                self.adapter.describe(attrs.evolve(self.request, body=broken.body), self.response)

    def check_framing(self, framer: sdk.Framer) -> None:
        body = self.response.body
        ends = list(framer.event_ends(body))
        with self.promise("is installed, since only then is its framing used"):
            expect(any(event.framer for event in sdk.read_events(self.response)), bool(ends))
        for start, end in spread(list(pairwise([0, *ends])), _MOST_VARIANTS):
            name = framer.unwrap(body[start:end])[0]
            for data in (b"", '{"new": "é"}'.encode()):
                with self.promise("wraps a payload as one whole event, and unwraps it again"):
                    raw = framer.wrap(body[start:end], data)
                    expect(
                        (list(framer.event_ends(raw)), framer.unwrap(raw)),
                        ([len(raw)], (name, data)),
                    )

    def check_editing(self, editor: sdk.Editor) -> None:
        before = self.meaning(self.response)
        calls, text = list(before.calls), before.text

        def holds(edited: sdk.Response, calls: list[sdk.ToolCall], text: str) -> None:
            if edited != self.response:  # An editor may decline.
                after = self.meaning(edited)
                expect((list(after.calls), after.text), (calls, text))

        for new in ("", "Ünïcode\n" + text):
            with self.promise("changes the text and nothing else"):
                holds(editor.with_text(self.response, new), calls, new)
        for at, call in enumerate(calls):
            with self.promise("drops one call and nothing else"):
                holds(editor.with_call(self.response, at, None), calls[:at] + calls[at + 1 :], text)
            with self.promise("changes one call and nothing else"):
                other = attrs.evolve(call, arguments={"new": ["é", 1]})
                edited = editor.with_call(self.response, at, other)
                holds(edited, [*calls[:at], other, *calls[at + 1 :]], text)
            with self.promise("cuts a stream before a call is whole"):
                if (cut := editor.cut_in_call(self.response, at)) != self.response:
                    expect(self.meaning(cut).calls[at : at + 1] == (call,), False)
        for how, response in spread(list(damaged(self.response)), _MOST_VARIANTS):
            with self.promise(f"can be asked to edit a response {how}"):
                editor.with_text(response, "")
                if self.meaning(response).calls:
                    editor.with_call(response, 0, None)
                    editor.with_call(response, 0, sdk.ToolCall(name="other", arguments={}))
                    editor.cut_in_call(response, 0)

    def damaged_requests(self) -> Iterator[tuple[str, sdk.Request]]:
        """The damaged forms of the request that the adapter still takes for its own."""
        for how, broken in damaged(sdk.Response(frames=(sdk.Frame(self.request.body),))):
            request = attrs.evolve(self.request, body=broken.body)
            if self.adapter.describe(request, None):
                yield how, request

    def check_conversation(self, reader: sdk.ConversationReader) -> sdk.Conversation:
        with self.promise("reads the same conversation every time"):
            conversation = reader.read_request(self.request)
            expect(type(conversation), sdk.Conversation)
            expect(reader.read_request(self.request), conversation)
        with self.promise("gives calls to the assistant and results to the user"):
            expect({m.role for m in conversation.messages if m.calls} - {"assistant"}, set())
            expect({m.role for m in conversation.messages if m.results} - {"user"}, set())
        for how, request in self.damaged_requests():
            with self.promise(f"can be asked to read a request {how}"):
                reader.read_request(request)
        return conversation

    def check_writing(
        self, reader: sdk.ConversationReader, writer: sdk.ConversationWriter, old: sdk.Conversation
    ) -> None:
        def written(**changes: Any) -> sdk.Request:
            return writer.write_request(self.request, attrs.evolve(old, **changes))

        with self.promise("writes an unchanged conversation as the same request"):
            expect(written(), self.request)
        answer = sdk.Message(role="assistant", text="Yes.")
        question = sdk.Message(role="user", text="Ünïcode")
        is_users_turn = not old.messages or old.messages[-1].role == "assistant"
        more = (question,) if is_users_turn else (answer, question)
        changes: dict[str, Any] = {
            "model": "other-model",
            "system": old.system + "\nÜnïcode" if old.system else "Ünïcode",
            "messages": old.messages + more,
            "tools": (*old.tools, sdk.ToolDefinition(name="added", parameters={"type": "object"})),
        }
        for field, value in changes.items():
            with self.promise(f"writes a change of `{field}` and nothing else"):
                new = reader.read_request(written(**{field: value}))
                expect(_sorted_tools(new), _sorted_tools(attrs.evolve(old, **{field: value})))
        with self.promise("leaves out a tool"):
            expect(reader.read_request(written(tools=old.tools[1:])).tools, old.tools[1:])
        orphans = set(self.meaning(None).orphans)
        for at in spread(range(len(old.messages)), _MOST_VARIANTS):
            with self.promise("leaves no result without its call"):
                request = written(messages=old.messages[:at] + old.messages[at + 1 :])
                left = attrs.evolve(self, request=request).meaning(None)
                expect(set(left.orphans) - orphans, set())

    def check_composing(self, composer: sdk.Composer) -> None:
        calls = tuple(sdk.ToolCall(name=name, arguments={"new": ["é", 1]}) for name in "ab")
        text = "Ünïcode\n"
        for said, asked in ((text, ()), ("", calls), (text, calls)):
            answer = sdk.Answer(text=said, calls=asked)
            with self.promise("composes the same response every time"):
                response = composer.compose(self.request, answer)
                expect(composer.compose(self.request, answer), response)
            with self.promise("reads a composed answer as it was given"):
                meaning = self.meaning(response)
                found = tuple(attrs.evolve(call, id=None) for call in meaning.calls)
                expect(sdk.Answer(text=meaning.text, calls=found), answer)
            with self.promise("gives each composed call an id of its own, or none"):
                ids = [call.id for call in meaning.calls if call.id]
                expect(len(set(ids)), len(ids))
        for how, request in self.damaged_requests():
            with self.promise(f"can be asked to answer a request {how}"):
                composer.compose(request, answer)


def _sorted_tools(conversation: sdk.Conversation) -> sdk.Conversation:
    """A protocol may list each kind of tool apart, so their order is not promised."""
    tools = sorted(conversation.tools, key=lambda tool: tool.name)
    return attrs.evolve(conversation, tools=tuple(tools))


def damaged(response: sdk.Response) -> Iterator[tuple[str, sdk.Response]]:
    """`response` cut short, short of an event, and with a value of the wrong type."""
    body, events = response.body, sdk.read_events(response)
    for size in spread(range(len(body)), _MOST_VARIANTS):
        yield f"cut after {size} bytes", attrs.evolve(response, frames=(sdk.Frame(body[:size]),))
    for at in spread(range(len(events)), _MOST_VARIANTS):
        left = events[:at] + events[at + 1 :]
        yield f"that lacks event {at + 1}", sdk.write_events(response, left)
    places = [(at, path) for at, event in enumerate(events) for path, _ in walk(event.json())]
    for count, (at, path) in enumerate(spread(places, _MOST_VARIANTS)):
        for wrong in _WRONG[count % 2 :: 2]:
            changed = events[at].with_json(put(events[at].json(), path, wrong))
            how = f"with {wrong!r} at {list(path)} in event {at + 1}"
            yield how, sdk.write_events(response, [*events[:at], changed, *events[at + 1 :]])
