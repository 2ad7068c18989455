"""A value as a tree of parts, which remembers the moves made in each part as the value shrinks."""

import enum
import heapq
import itertools
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import attrs

from failarium import sdk
from failarium._search.formats import MAX_FILE_BYTES, Formats, measure
from failarium._util.errors import FailariumError
from failarium._util.plugins import REDUCERS
from failarium.sdk._reducer import Drop, Part, Replace


class Tier(enum.IntEnum):
    """How fine a move is. A sweep makes the moves up to one tier."""

    COARSE = 0
    REWRITE = 1
    """A fine replacement. It gives the value another shape, so coarse moves may gain again."""
    POLISH = 2
    """A fine drop, as of characters. It is dear, so it waits until the shape has settled."""

    @classmethod
    def of(cls, move: Drop[Any] | Replace[Any]) -> "Tier":
        if not move.fine:
            return cls.COARSE
        return cls.REWRITE if isinstance(move, Replace) else cls.POLISH


@attrs.frozen(kw_only=True)
class Task:
    """A move that is ready to be made."""

    node: "Node"
    move: Drop[Any] | Replace[Any]
    name: str
    grain: float
    """The bytes that one success is expected to remove."""

    @property
    def label(self) -> str:
        places = [node.name for node in self.node.lineage() if node.name]
        return ": ".join([*reversed(places), self.name])


@attrs.define
class _MoveCursor:
    """How far a reducer's moves have been read. It holds for as long as the value does."""

    moves: Iterator[tuple[str, sdk.Move[Any]]]
    tier: Tier
    parts: list[Part[Any]] = attrs.Factory(list)
    task: Task | None = None


class _Moves:
    """A value's moves, kept as they are read, since a reducer may take long to find them."""

    def __init__(self, moves: Iterator[tuple[str, sdk.Move[Any]]]) -> None:
        self._rest = moves
        self._read: list[tuple[str, sdk.Move[Any]]] = []

    def __iter__(self) -> Iterator[tuple[str, sdk.Move[Any]]]:
        yield from self._read
        for move in self._rest:
            self._read.append(move)
            yield move


class Node:
    """One part. Its `put` is good until any part changes; `coarsest` renews it."""

    def __init__(self, formats: Formats, part: Part[Any], parent: "Node | None" = None) -> None:
        self.parent = parent
        self._done: dict[str, int] = {}
        """The moves made, in order, and how many items each one kept."""
        self.resume: dict[str, int] = {}
        """For each list of replacements, how many have been passed."""
        self._formats = formats
        self._children: list[Node] = []
        self._scan: _MoveCursor | None = None
        self._known: _Moves | None = None
        self._part = part
        self.name = part.name
        self._file = part.reducer is None
        self.reducer: Any = None if part.reducer is None else REDUCERS.get(part.reducer)
        self.value = part.value
        self.size, self._key = self._measure()

    @property
    def first_drop(self) -> str | None:
        """The name of the first drop made here that kept anything."""
        return next((name for name, kept in self._done.items() if kept), None)

    def lineage(self) -> Iterator["Node"]:
        node: Node | None = self
        while node:
            yield node
            node = node.parent

    def walk(self) -> Iterator["Node"]:
        """This part and all those in it. They are known once a sweep has ended."""
        nodes = [self]
        for node in nodes:
            yield node
            nodes += node._children if node._scan and node._scan.parts else ()

    def renamed(self, value: Any, new: Mapping["Node", Mapping[str, str]]) -> Any:
        """What `value`, which is this part's, becomes when several parts in it get new names."""
        return self._renamed(value, new, {around for node in new for around in node.lineage()})

    def _renamed(
        self, value: Any, new: Mapping["Node", Mapping[str, str]], touched: set["Node"]
    ) -> Any:
        # A `put` holds the value that it came from, so each edit needs the moves afresh. A part
        # may be offered no more once edited, so the last goes first and the other positions hold.
        for index, child in reversed(list(enumerate(self._children))):
            if child in touched:
                inner = child._renamed(child.value, new, touched)
                with self.blamed():
                    parts = (move for move in self.reducer.moves(value) if isinstance(move, Part))
                    part = next(itertools.islice(parts, index, None), None)
                    if part and Node(self._formats, part)._key == child._key:
                        value = part.put(child.reducer.dump(inner) if child._file else inner)
        with self.blamed():
            return self.reducer.with_names(value, new[self]) if self in new else value

    def lift(self, value: Any) -> list[Any]:
        """What this part and each one around it would be with `value` here. The whole is last."""
        values = [value]
        for node in self.lineage():
            if node.parent:
                with node.blamed():
                    inner = node.reducer.dump(values[-1]) if node._file else values[-1]
                with node.parent.blamed():
                    values.append(node._part.put(inner))
        return values

    def assign(self, values: list[Any]) -> None:
        """Take on what `lift` gave."""
        for node, value in zip(self.lineage(), values, strict=True):
            node.value, node._scan, node._known = value, None, None
            node.size, node._key = node._measure()

    def finish(self, task: Task, kept: int = 0) -> None:
        self._done[task.name] = kept
        if self._scan:
            self._scan.task = None

    def restart(self) -> None:
        """Forget all that was tried here and below."""
        self._done, self.resume, self._children, self._scan = {}, {}, [], None

    def reopen(self, *, everything: bool) -> None:
        """Offer moves again, here and below: all of them, or each part's first drop.

        Deep down, a drop that kept one item is left out: it would only ask if the part can be
        empty, at a call for every string, and the drop above asks nearly the same.
        """
        nodes = [self]
        for node in nodes:
            # A reducer may wrap the whole value in several parts, as JSON does.
            section = (node.parent is self or node.size == self.size) and not node._file
            if everything:
                node._done, node.resume = {}, {}
            elif node.first_drop and (section or node._done[node.first_drop] > 1):
                del node._done[node.first_drop]
            node._scan = None
            nodes += node._children

    def coarsest(self, tier: Tier) -> Task | None:
        """The coarsest move still to be made here or below.

        No move removes more than its part holds, so smaller parts are not even looked into.
        """
        order = itertools.count()
        heap: list[tuple[float, int, Node | Task]] = [(0, next(order), self)]
        while heap:
            entry = heapq.heappop(heap)[2]
            if isinstance(entry, Task):
                return entry
            task, children = entry._survey(tier)
            if task:
                heapq.heappush(heap, (-task.grain, next(order), task))
            for child in children:
                heapq.heappush(heap, (-child.size, next(order), child))
        return None

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Name this part's reducer in any error from the block."""
        try:
            yield
        except FailariumError:
            raise
        except Exception as error:
            where = next((f" in {node.name}" for node in self.lineage() if node.name), "")
            raise FailariumError(
                f"the reducer {type(self.reducer).__name__} failed{where}: {error!r}; "
                "failarium.testing.check_reducer helps to find the fault",
                code="plugin_error",
            ) from error

    def _measure(self) -> tuple[int, str]:
        with self.blamed():
            if not self._file:
                return measure(self.reducer, self.value)
            blob = sdk.Blob.of(self.reducer.dump(self.value) if self.reducer else self.value)
            return blob.size, blob.sha256

    def _survey(self, tier: Tier) -> "tuple[Task | None, list[Node]]":
        """This part's next move, and the parts that its reducer names before that move."""
        if self._scan is None or self._scan.tier != tier:
            self._known = self._known or _Moves(self._moves())
            self._scan = _MoveCursor(iter(self._known), tier)
        scan = self._scan
        if scan.task is None:
            count = len(scan.parts)
            with self.blamed():
                for name, move in scan.moves:
                    if isinstance(move, Part):
                        scan.parts.append(move)
                    elif name not in self._done and Tier.of(move) <= tier:
                        scan.task = self._task(name, move)
                        if scan.task:
                            break
            if len(scan.parts) > count:
                self._adopt(scan.parts)
        return scan.task, self._children if scan.parts else []

    def _moves(self) -> Iterator[tuple[str, sdk.Move[Any]]]:
        if self.reducer is None:
            if isinstance(self.value, sdk.Blob) and self.size > MAX_FILE_BYTES:
                return
            content = self.value.read() if isinstance(self.value, sdk.Blob) else self.value
            self.reducer, self.value = self._formats.open(self.name, content)
        uses: dict[str, int] = defaultdict(int)
        for move in self.reducer.moves(self.value):
            if not isinstance(move, Drop | Replace | Part):
                raise TypeError(f"moves() gave {move!r}, not sdk.drop, replace, part or file")
            name = "" if isinstance(move, Part) else move.name or type(move).__name__.lower()
            uses[name] += 1
            yield name if uses[name] == 1 else f"{name} {uses[name]}", move

    def _task(self, name: str, move: Drop[Any] | Replace[Any]) -> Task | None:
        if isinstance(move, Drop):
            if not move.items:
                return None
            smallest, steps = move.rebuild([]), len(move.items)
        else:
            if isinstance(move.candidates, Iterator):
                self._known = None  # They can be read only once.
            rest = itertools.islice(move.candidates, self.resume.get(name, 0), None)
            if not (first := list(itertools.islice(rest, 1))):
                return None
            move = attrs.evolve(move, candidates=itertools.chain(first, rest))
            smallest, steps = first[0], 1
        grain = (self.size - measure(self.reducer, smallest)[0]) / steps
        return Task(node=self, move=move, name=name, grain=grain)

    def _adopt(self, parts: list[Part[Any]]) -> None:
        """Make nodes of `parts`. One that was here keeps its progress, wherever it is now."""
        before: dict[tuple[str, str], deque[Node]] = defaultdict(deque)
        for child in self._children:
            before[child.name, child._key].append(child)
        fresh = [Node(self._formats, part, self) for part in parts]
        same = [twins.popleft() if (twins := before[new.name, new._key]) else None for new in fresh]
        matched = set(same)
        changed = [child for child in self._children if child not in matched]
        # What is left over was edited in place, unless parts came or went as well.
        edited = iter(changed if len(changed) == same.count(None) else ())
        self._children = []
        for new, old in zip(fresh, same, strict=True):
            if old:
                old._part = new._part
            elif was := next(edited, None):
                new._done, new._children = was._done, was._children
            (old or new).parent = self
            self._children.append(old or new)
