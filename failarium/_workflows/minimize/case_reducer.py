"""What may be taken out of a case: a reducer like any other, with a part for each kind of thing."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Literal

import attrs

from failarium import sdk
from failarium._model.case import Case
from failarium._model.faults import Fault
from failarium._model.files import Files
from failarium._search.formats import matches
from failarium._util.blob import Blob
from failarium._util.plugins import REDUCERS
from failarium._util.to_json import to_document
from failarium._workflows.minimize.driving_lists import drivers
from failarium._workflows.minimize.moves import InMemory, removal
from failarium._workflows.minimize.tape_reducer import TapeReducer
from failarium.sdk._reducer import Drop

Edit = Literal["none", "files", "all"]

_STDIN = ""
"""Stands for the standard input among the paths of files."""
_MOST_DRIVERS = 3
_SAFEGUARD = re.compile(
    r"dry_?run|read_?only|safe|sandbox|offline|mock|fake|simulat|(?:test|demo)_?mode|confirm"
    r"|telemetry|tracing|do_not_track|analytics",
    re.IGNORECASE,
)
"""Without a variable of such a name, a program may do for real what it only pretended to."""


def _key(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()


@attrs.frozen
class WorkspaceReducer(InMemory[Files]):
    """Drops files and empty folders, then shrinks the files that may be edited."""

    editable: Callable[[str], bool]
    droppable: bool = True

    def measure(self, files: Files) -> tuple[int, str]:
        names = sum(map(len, [*files, *files.folders]))
        content = [(path, blob.sha256) for path, blob in files.blobs.items()]
        return names + files.size, _key(content, sorted(files.folders))

    def moves(self, files: Files) -> Iterator[sdk.Move[Files]]:
        def put(path: str, content: bytes) -> Files:
            return files.edited({path: content})

        if self.droppable:
            yield sdk.drop(sorted([*files, *files.folders]), files.only, name="files")
        for path, blob in files.blobs.items():
            if blob.size and self.editable(path):
                yield sdk.file(path, blob, partial(put, path))


@attrs.frozen
class _VariablesReducer(InMemory[dict[str, str | None]]):
    """Drops variables and secrets. A value is a setting, and part of one means something else."""

    keeps_safeguards: bool = False

    def measure(self, variables: dict[str, str | None]) -> tuple[int, str]:
        size = sum(len(name) + len(value or "") + 2 for name, value in variables.items())
        return size, _key(variables)

    def moves(self, variables: dict[str, str | None]) -> Iterator[sdk.Move[dict[str, str | None]]]:
        def keeping(kept: list[str]) -> dict[str, str | None]:
            return {name: v for name, v in variables.items() if name in kept or name not in free}

        free = [
            name for name in variables if not (self.keeps_safeguards and _SAFEGUARD.search(name))
        ]
        yield sdk.drop(free, keeping, name="variables")


class _FaultsReducer(InMemory[tuple[Fault, ...]]):
    """Drops whole faults."""

    def measure(self, faults: tuple[Fault, ...]) -> tuple[int, str]:
        texts = [ascii(to_document(fault)) for fault in faults]
        return sum(map(len, texts)), _key(texts)

    def moves(self, faults: tuple[Fault, ...]) -> Iterator[sdk.Move[tuple[Fault, ...]]]:
        yield sdk.drop(faults, tuple, name="faults")


@attrs.frozen
class CaseReducer(InMemory[Case]):
    """Offers each part of a case side by side, so that the coarsest move of any is made first."""

    workspace: WorkspaceReducer
    files_only: bool = False
    edit: Edit = "files"
    tape: TapeReducer = attrs.field(factory=TapeReducer)

    def measure(self, case: Case) -> tuple[int, str]:
        parts = [
            self.workspace.measure(case.files),
            _VariablesReducer().measure(_variables(case)),
            (0, "") if case.stdin is None else (case.stdin.size + 1, case.stdin.sha256),
            self.tape.measure(case.tape),
            _FaultsReducer().measure(case.faults),
        ]
        counted = parts[:1] if self.files_only else parts
        return sum(size for size, _ in counted), _key(counted)

    def moves(self, case: Case) -> Iterator[sdk.Move[Case]]:
        def setting(field: str) -> Callable[[Any], Case]:
            return lambda value: attrs.evolve(case, **{field: value})

        if not self.files_only:
            yield from self._driving_lists(case)
        yield sdk.part(case.files, setting("files"), reducer=self.workspace)
        if self.files_only:
            return
        variables = _VariablesReducer(keeps_safeguards=not self.tape.isolated)
        yield sdk.part(_variables(case), partial(_with_variables, case), reducer=variables)
        if case.faults:
            yield sdk.part(case.faults, setting("faults"), reducer=_FaultsReducer())
        if case.tape:
            yield sdk.part(case.tape, setting("tape"), reducer=self.tape, name="tape")
        if case.stdin is not None:
            yield sdk.replace([attrs.evolve(case, stdin=None)], name="standard input")
            is_json = case.stdin.read(0, 64).lstrip().startswith((b"[", b"{"))
            yield sdk.file("stdin.json" if is_json else "stdin", case.stdin, setting("stdin"))

    def _driving_lists(self, case: Case) -> Iterator[sdk.Move[Case]]:
        """These are moves of the whole case, so they come before those of any part."""
        inputs = {path: b for path, b in case.files.blobs.items() if self.workspace.editable(path)}
        inputs |= {_STDIN: case.stdin} if case.stdin else {}
        found = drivers(inputs, case.tape, self.tape.adapters)
        if len(found) > _MOST_DRIVERS:  # a file for each item
            paths = sorted(path for path in inputs if path != _STDIN)
            yield removal("input files", paths, partial(_without_files, case))
        for path in found[:_MOST_DRIVERS]:
            for move in whole_items(path).moves(inputs[path].read()):
                assert isinstance(move, Drop)
                if len(move.items) > 1:
                    rebuild = partial(_with_input, case, path, move.rebuild)
                    yield sdk.drop(move.items, rebuild, name=f"{path or 'stdin'}: {move.name}")


@attrs.frozen
class WholeItems:
    """Takes every file, and drops only whole lines and list items. Binary content stays whole."""

    patterns: tuple[str, ...] = ("*",)
    by_line: bool = False
    """Whether each line is a record. The last one left would otherwise pass for a document."""

    def parse(self, data: bytes) -> bytes:
        return data

    def dump(self, value: bytes) -> bytes:
        return value

    def moves(self, value: bytes) -> Iterable[sdk.Move[bytes]]:
        items: sdk.Reducer[bytes] = REDUCERS.get("items")
        try:
            moves = items.moves(items.parse(value))
        except ValueError:
            return ()
        return (move for move in moves if not (self.by_line and move.name.startswith("items")))


WHOLE_ITEMS = (WholeItems(("*.jsonl", "*.ndjson"), by_line=True), WholeItems())


def whole_items(path: str) -> WholeItems:
    return next(reducer for reducer in WHOLE_ITEMS if matches(reducer, path))


def _without_files(case: Case, gone: list[str]) -> Case:
    kept = {*case.files, *case.files.folders}.difference(gone)
    return attrs.evolve(case, files=case.files.only(kept))


def _with_input(
    case: Case, path: str, rebuild: Callable[[list[Any]], bytes], kept: list[Any]
) -> Case:
    if path == _STDIN:
        return attrs.evolve(case, stdin=Blob.of(rebuild(kept)))
    return attrs.evolve(case, files=case.files.edited({path: rebuild(kept)}))


def _variables(case: Case) -> dict[str, str | None]:
    return {**case.env, **dict.fromkeys(case.secrets)}


def _with_variables(case: Case, variables: dict[str, str | None]) -> Case:
    return attrs.evolve(
        case,
        env={name: value for name, value in variables.items() if value is not None},
        secrets=[name for name, value in variables.items() if value is None],
    )
