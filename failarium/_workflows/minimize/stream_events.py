"""Which events may go from a stream. Those that stay keep their bytes, however malformed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby

import attrs

from failarium import sdk
from failarium._model.tape import Response
from failarium._util import json_tree
from failarium._workflows.minimize.moves import removal
from failarium.sdk._frames import unframed

_Shape = tuple[object, ...]

_MANY = 8
"""So many events of one shape are worth a move of their own, even at quick effort."""


@attrs.frozen
class StreamEvents:
    spare: Callable[[list[sdk.Event], Response], list[int]]
    """Gives the positions of the events that may go."""

    def parse(self, data: bytes) -> Response:
        return Response(frames=(sdk.Frame(data),))

    def dump(self, value: Response) -> bytes:
        return value.body

    def moves(self, value: Response) -> Iterator[sdk.Move[Response]]:
        events = sdk.read_events(value)
        if len(events) < 2:
            return

        def without(gone: list[int]) -> Response:
            left = sorted(set(range(len(events))).difference(gone))
            return sdk.write_events(value, [events[at] for at in left])

        # The last event stays: it holds a tool's result, without which the client would hang.
        shapes = {
            at: _shape(events[at]) for at in self.spare(events, value) if at < len(events) - 1
        }
        counts = Counter(shapes.values())
        yield removal("filler", [at for at in shapes if counts[shapes[at]] >= _MANY], without)
        yield removal("events", list(shapes), without, fine=True)


def every_event(events: list[sdk.Event], response: Response) -> list[int]:
    return list(range(len(events)))


@attrs.frozen
class ModelFiller:
    """The events of a model's answer that neither say anything nor frame what does."""

    editor: sdk.Editor
    meaning: sdk.Meaning
    fragments: bool
    """Whether pieces of the text and of arguments may go too."""

    def __call__(self, events: list[sdk.Event], response: Response) -> list[int]:
        bare = response
        if self.meaning.text:
            bare = self.editor.with_text(bare, "")
        for _ in self.meaning.calls:
            bare = self.editor.with_call(bare, 0, None)
        silent = {event.raw for event in sdk.read_events(bare)}
        # A signature covers all of the reasoning.
        is_signed = b"signature" in unframed(response).body.lower()
        beats = [at for at, event in enumerate(events) if _is_keep_alive(event)]
        rest = sorted(set(range(len(events))).difference(beats))
        spare, shapes = list(beats), list(map(_shape, events))
        for _, same in groupby(rest, lambda at: (shapes[at], events[at].raw in silent)):
            run = list(same)
            if len(run) > 1 and events[run[0]].raw in silent:
                pieces = [events[at] for at in run]
                spare += [] if is_signed or _spell_json(pieces) else run
        if self.fragments:
            spare += self._fragments(events, shapes)
        return sorted(set(spare))

    def _fragments(self, events: list[sdk.Event], shapes: list[_Shape]) -> Iterator[int]:
        """In a stream whose events have names, each is part of a frame or has a copy further on."""
        counts = Counter(shapes)
        for at, event in enumerate(events):
            opens_a_call = any(f'"{id}"'.encode() in event.raw for id in self._call_ids)
            if event.name is None and counts[shapes[at]] > 1 and not opens_a_call:
                yield at

    @property
    def _call_ids(self) -> list[str]:
        return [call.id for call in self.meaning.calls if call.id]


def _is_keep_alive(event: sdk.Event) -> bool:
    return not event.data or event.name in ("ping", "keepalive")


def _spell_json(events: list[sdk.Event]) -> bool:
    """Whether some field of these events, joined up, is JSON, as a server tool's input is."""
    fields: defaultdict[json_tree.Path, list[str]] = defaultdict(list)
    for event in events:
        for path, value in json_tree.walk(event.json()):
            if isinstance(value, str):
                fields[path].append(value)
    return any(json_tree.inside("".join(pieces)) is not None for pieces in fields.values())


def _shape(event: sdk.Event) -> _Shape:
    return event.name, *[path for path, _ in json_tree.walk(event.json())]
