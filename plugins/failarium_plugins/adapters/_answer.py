"""A model's answer, as the places in its parsed events where each value stands.

A protocol says once where things are. Reading and editing both follow from that, so an edit
reaches every copy of a value and leaves alone whatever the adapter does not know.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import attrs

from failarium import sdk
from failarium_plugins.adapters._json import Object, number, string


class Place(NamedTuple):
    owner: Object
    key: str
    carrier: Object | None = None
    """An object that has no other purpose than to carry this piece."""


@attrs.define
class Spread:
    """One value that a response gives in pieces, in whole copies, or both."""

    pieces: list[Place] = attrs.Factory(list)
    copies: list[Place] = attrs.Factory(list)

    def add_piece(self, owner: Object, key: str, carrier: Object | None = None) -> None:
        if string(owner, key):
            self.pieces.append(Place(owner, key, carrier))

    def add_copy(self, owner: Object, key: str) -> None:
        if owner.get(key) is not None:
            self.copies.append(Place(owner, key))

    def get(self) -> Any:
        if self.copies:
            return self.copies[-1].owner[self.copies[-1].key]
        return "".join(place.owner[place.key] for place in self.pieces)

    def set(self, value: Any) -> list[Object]:
        """Write `value` everywhere, and return the carriers that are left with nothing to carry."""
        text = value if isinstance(value, str) else sdk.dump_json(value).decode()
        for owner, key, _ in self.copies:
            owner[key] = text if isinstance(owner[key], str) else value
        lengths = [len(place.owner[place.key]) for place in self.pieces]
        spare = []
        for (owner, key, carrier), piece in zip(self.pieces, split(text, lengths), strict=True):
            owner[key] = piece
            if not piece and carrier is not None:
                spare.append(carrier)
        return spare


@attrs.define
class AnswerCall:
    """One tool call."""

    id: str = ""
    kind: str = ""
    """What stands for a name, where a built-in tool has none."""
    name: Spread = attrs.Factory(Spread)
    arguments: Spread = attrs.Factory(Spread)
    nodes: list[Object] = attrs.Factory(list)
    """The events and list items that exist for this call alone."""

    def get(self) -> sdk.ToolCall:
        arguments = self.arguments.get()
        if isinstance(arguments, str):
            parsed = sdk.load_json(arguments or "{}", arguments)
            arguments = arguments if isinstance(parsed, str) else parsed
        name = str(self.name.get()) or self.kind
        return sdk.ToolCall(name=name, arguments=arguments, id=self.id or None)


@attrs.define
class Answer:
    """All that was found in one response. Keys tell the parts of a stream apart."""

    calls: dict[Hashable, AnswerCall] = attrs.Factory(dict)
    texts: dict[Hashable, Spread] = attrs.Factory(dict)
    id: str = ""
    """The response's own id, if a later request can refer to it."""
    usage: sdk.Usage | None = None

    def call(self, key: Hashable) -> AnswerCall:
        return self.calls.setdefault(key, AnswerCall())

    def text(self, key: Hashable = None) -> Spread:
        return self.texts.setdefault(key, Spread())

    def add_whole_call(self, node: Object, function: Object, arguments: str, id: str) -> None:
        """Note a call that comes in one piece: `function` has its name and its arguments."""
        call = self.calls[len(self.calls)] = AnswerCall(id=id, nodes=[node])
        call.name.add_copy(function, "name")
        call.arguments.add_copy(function, arguments)

    def count(self, usage: Object, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> None:
        """Note token counts, each the sum of some fields. A stream's counts are running totals."""
        if any(key in usage for key in inputs + outputs):
            old = self.usage or sdk.Usage()
            self.usage = sdk.Usage(
                input_tokens=max(old.input_tokens, sum(number(usage, key) for key in inputs)),
                output_tokens=max(old.output_tokens, sum(number(usage, key) for key in outputs)),
            )


def split(text: str, lengths: list[int]) -> list[str]:
    """`text` in pieces of at most these lengths, except that the last takes all that is left."""
    pieces, start = [], 0
    for length in lengths[:-1]:
        pieces.append(text[start : start + length])
        start += length
    return [*pieces, text[start:]] if lengths else []


def close_gap(nodes: list[Object], key: str, gap: Any) -> None:
    """Renumber `nodes` now that index `gap` is gone: clients use these as list positions."""
    if isinstance(gap, int) and all(node.get(key) != gap for node in nodes):
        for node in nodes:
            if number(node, key, gap) > gap:
                node[key] -= 1
