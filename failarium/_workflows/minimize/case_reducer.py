"""What may be taken out of a case: a reducer like any other, with a part for each kind of thing."""

import hashlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Generic, NoReturn, TypeVar

import attrs

from failarium import sdk
from failarium._model.case import Case
from failarium._model.faults import Fault
from failarium._model.files import Files
from failarium._util.to_json import to_document
from failarium._workflows.minimize.tape_reducer import TapeReducer

T = TypeVar("T")


class _InMemory(Generic[T]):
    """A reducer for a value that is measured by its hashes and never written out whole."""

    def parse(self, data: bytes) -> NoReturn:
        raise NotImplementedError

    def dump(self, value: T) -> NoReturn:
        raise NotImplementedError


def _key(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()


@attrs.frozen
class WorkspaceReducer(_InMemory[Files]):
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


class _VariablesReducer(_InMemory[dict[str, str | None]]):
    """Drops variables and secrets. A value is a setting, and part of one means something else."""

    def measure(self, variables: dict[str, str | None]) -> tuple[int, str]:
        size = sum(len(name) + len(value or "") + 2 for name, value in variables.items())
        return size, _key(variables)

    def moves(self, variables: dict[str, str | None]) -> Iterator[sdk.Move[dict[str, str | None]]]:
        yield sdk.drop(list(variables.items()), dict, name="variables")


class _FaultsReducer(_InMemory[tuple[Fault, ...]]):
    """Drops whole faults."""

    def measure(self, faults: tuple[Fault, ...]) -> tuple[int, str]:
        texts = [ascii(to_document(fault)) for fault in faults]
        return sum(map(len, texts)), _key(texts)

    def moves(self, faults: tuple[Fault, ...]) -> Iterator[sdk.Move[tuple[Fault, ...]]]:
        yield sdk.drop(faults, tuple, name="faults")


@attrs.frozen
class CaseReducer(_InMemory[Case]):
    """Offers each part of a case side by side, so that the coarsest move of any is made first."""

    workspace: WorkspaceReducer
    files_only: bool = False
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

        yield sdk.part(case.files, setting("files"), reducer=self.workspace)
        if self.files_only:
            return
        yield sdk.part(
            _variables(case), partial(_with_variables, case), reducer=_VariablesReducer()
        )
        if case.faults:
            yield sdk.part(case.faults, setting("faults"), reducer=_FaultsReducer())
        if case.tape:
            yield sdk.part(case.tape, setting("tape"), reducer=self.tape, name="tape")
        if case.stdin is not None:
            yield sdk.replace([attrs.evolve(case, stdin=None)], name="standard input")
            is_json = case.stdin.read(0, 64).lstrip().startswith((b"[", b"{"))
            yield sdk.file("stdin.json" if is_json else "stdin", case.stdin, setting("stdin"))


def _variables(case: Case) -> dict[str, str | None]:
    return {**case.env, **dict.fromkeys(case.secrets)}


def _with_variables(case: Case, variables: dict[str, str | None]) -> Case:
    return attrs.evolve(
        case,
        env={name: value for name, value in variables.items() if value is not None},
        secrets=[name for name, value in variables.items() if value is None],
    )
