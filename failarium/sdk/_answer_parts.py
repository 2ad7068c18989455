"""A model's answer, as the places in its parsed events where each value stands.

A protocol says once where things are. Reading and editing both follow from that, so an edit
reaches every copy of a value and leaves alone whatever the adapter does not know.
"""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import attrs

from failarium._util.json_tree import walk
from failarium._util.public import public_in_sdk
from failarium.sdk._adapter import ToolCall, ToolResult, Usage
from failarium.sdk._frames import dump_json, load_json

JsonObject = dict[str, Any]


class _Piece(NamedTuple):
    owner: JsonObject
    key: str
    carrier: JsonObject | None


@public_in_sdk
@attrs.define
class ValueParts:
    """Where one value stands in a response: in pieces, in whole copies, or both."""

    _pieces: list[_Piece] = attrs.field(factory=list, init=False)
    _copies: list[tuple[JsonObject, str]] = attrs.field(factory=list, init=False)
    _vacancy: tuple[JsonObject, str, bool] | None = attrs.field(default=None, init=False)
    """Where the value goes if the response left it out, and whether it goes there as text."""

    def add_piece(self, owner: JsonObject, key: str, carrier: JsonObject | None = None) -> None:
        """Note `owner[key]`, if it is text, as the next piece. `carrier` goes if it is emptied."""
        if isinstance(owner.get(key), str) and owner[key]:
            self._pieces.append(_Piece(owner, key, carrier))

    def add_copy(self, owner: JsonObject, key: str) -> None:
        """Note `owner[key]`, if it is there, as the whole value."""
        if owner.get(key) is not None:
            self._copies.append((owner, key))

    def forget_copies(self) -> None:
        """Forget the copies so far, which were only placeholders for the pieces to come."""
        self._copies.clear()

    def get(self) -> Any:
        """The last copy, or else the pieces joined."""
        if self._copies:
            owner, key = self._copies[-1]
            return owner[key]
        return "".join(owner[key] for owner, key, _ in self._pieces)

    def _is_found(self) -> bool:
        return bool(self._pieces or self._copies)

    def _set(self, value: Any) -> list[JsonObject]:
        """Write `value` everywhere, and return the carriers that are left with nothing to carry."""
        text = value if isinstance(value, str) else dump_json(value).decode()
        if self._vacancy and not self._is_found():
            owner, key, as_text = self._vacancy
            owner[key] = text if as_text else value
        for owner, key in self._copies:
            owner[key] = text if isinstance(owner[key], str) else value
        lengths = [len(owner[key]) for owner, key, _ in self._pieces]
        spare = []
        for (owner, key, carrier), piece in zip(self._pieces, split(text, lengths), strict=True):
            owner[key] = piece
            if not piece and carrier is not None:
                spare.append(carrier)
        return spare

    def _cut(self) -> JsonObject | None:
        """Halve the middle piece, and return its owner. None if the value comes whole."""
        if not self._pieces:
            return None
        owner, key, _ = self._pieces[(len(self._pieces) - 1) // 2]
        owner[key] = owner[key][: len(owner[key]) // 2]
        return owner


@public_in_sdk
@attrs.define(kw_only=True)
class CallParts:
    """Where one tool call stands in a response."""

    id: str = ""
    kind: str = ""
    """What stands for a name, where a built-in tool has none."""
    name: ValueParts = attrs.Factory(ValueParts)
    arguments: ValueParts = attrs.Factory(ValueParts)
    nodes: list[JsonObject] = attrs.Factory(list)
    """The events and list items that exist for this call alone. They go when it is dropped."""

    def get(self) -> ToolCall:
        """The call, with its arguments parsed if they are JSON text."""
        arguments = self.arguments.get()
        if isinstance(arguments, str):
            parsed = load_json(arguments or "{}", arguments)
            arguments = arguments if isinstance(parsed, str) else parsed
        name = str(self.name.get()) or self.kind
        return ToolCall(name=name, arguments=arguments, id=self.id or None)


@public_in_sdk
@attrs.define(kw_only=True)
class AnswerParts:
    """All that a `ModelAdapter` found in one response. Keys of its choice tell the parts apart."""

    events: list[JsonObject] = attrs.Factory(list)
    """The parsed events, or the one whole body. What is changed in them is written back."""
    calls: dict[Hashable, CallParts] = attrs.Factory(dict)
    texts: dict[Hashable, ValueParts] = attrs.Factory(dict)
    hosted_results: dict[Hashable, ToolResult] = attrs.Factory(dict)
    """The results of the calls that the provider ran itself."""
    id: str = ""
    """The response's own id, if a later request can refer to it."""
    usage: Usage | None = None

    def call(self, key: Hashable) -> CallParts:
        """The call under `key`, which is begun if it is new."""
        return self.calls.get(key) or self.calls.setdefault(key, CallParts())

    def text(self, key: Hashable = None) -> ValueParts:
        """The block of text under `key`, which is begun if it is new."""
        return self.texts.get(key) or self.texts.setdefault(key, ValueParts())

    def add_whole_call(
        self,
        node: JsonObject,
        function: JsonObject,
        arguments: str,
        id: str,
        *,
        as_text: bool = False,
    ) -> None:
        """Note a call that comes in one piece: `function` has its `name` and its arguments.

        `as_text` says that the protocol has arguments as JSON text, for a call that came with none.
        """
        call = self.calls[len(self.calls)] = CallParts(id=id, nodes=[node])
        call.name.add_copy(function, "name")
        call.arguments.add_copy(function, arguments)
        call.arguments._vacancy = function, arguments, as_text

    def count(self, usage: JsonObject, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> None:
        """Note token counts, each the sum of some fields. A stream's counts are running totals."""

        def total(keys: tuple[str, ...]) -> int:
            return sum(usage[key] for key in keys if isinstance(usage.get(key), int))

        if usage and any(key in usage for key in inputs + outputs):
            old = self.usage or Usage()
            self.usage = Usage(
                input_tokens=max(old.input_tokens, total(inputs)),
                output_tokens=max(old.output_tokens, total(outputs)),
            )

    def remove(self, nodes: Iterable[JsonObject]) -> None:
        """Take these very objects out of the response, be they events or inside one."""
        gone = {id(node) for node in nodes}
        for _, parent in walk(self.events) if gone else ():
            if isinstance(parent, list):
                parent[:] = [item for item in parent if id(item) not in gone]
            elif isinstance(parent, dict):
                for key in [key for key, value in parent.items() if id(value) in gone]:
                    del parent[key]


def split(text: str, lengths: list[int]) -> list[str]:
    """`text` in pieces of at most these lengths, except that the last takes all that is left."""
    pieces, start = [], 0
    for length in lengths[:-1]:
        pieces.append(text[start : start + length])
        start += length
    return [*pieces, text[start:]] if lengths else []
