"""What differs between two experiments, field by field."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Literal

import attrs

from failarium._archive.saved_runs import RunConditions
from failarium._cases.swap_source import Roles, differing
from failarium._model.case import Case
from failarium._util.blob import Blob
from failarium._util.public import public

Field = Literal[
    "source",
    "inputs",
    "command",
    "environment",
    "timeout",
    "traffic",
    "target",
    "concurrency",
    "output",
]

_CONDITIONS: dict[str, Field] = {
    "target": "target",
    "healthy_exits": "target",
    "inconclusive_exits": "target",
    "jobs": "concurrency",
    "max_output": "output",
    "program": "command",
    "matching": "traffic",
    "finish": "traffic",
    "live": "traffic",
    "realtime": "traffic",
    "isolated": "environment",
    "clock": "environment",
    "rebuild": "environment",
    "packages": "environment",
}


@public
@attrs.frozen
class Change:
    """One difference between two experiments.

    For a file, `before` and `after` are SHA-256 hashes. None means absent or unset.
    """

    field: Field
    name: str
    before: str | None
    after: str | None
    reason: str | None = None
    """The reason that `allow_change` gave for it."""

    def __str__(self) -> str:
        is_condition = self.field == _CONDITIONS.get(self.name)
        if self.field in ("source", "inputs", "traffic") and not is_condition:
            done = "added" if self.before is None else "changed" if self.after else "removed"
            return f"{self.name} ({done})"
        return f"{self.name} ({self.before or 'unset'} -> {self.after or 'unset'})"


def case_changes(before: Case, after: Case, roles: Roles) -> Iterator[Change]:
    """How two cases differ in what they run. What they expect plays no part."""
    for path in differing(before.files, after.files):
        old, new = (_hash(case.files.blobs.get(path)) for case in (before, after))
        yield Change("source" if roles.is_source(path, before, after) else "inputs", path, old, new)
    was, now = _settings(before), _settings(after)
    for key in {**was, **now}:
        if was.get(key) != now.get(key):
            yield Change(*key, was.get(key), now.get(key))


def condition_changes(before: RunConditions, after: RunConditions) -> Iterator[Change]:
    for name, field in _CONDITIONS.items():
        if (old := getattr(before, name)) != (new := getattr(after, name)):
            yield Change(field, name, *(None if v is None else str(v) for v in (old, new)))


def package_changes(before: Mapping[str, str], after: Mapping[str, str], why: str) -> list[Change]:
    pairs = ((name, before.get(name), after.get(name)) for name in sorted({*before, *after}))
    return [Change("environment", name, was, now, why) for name, was, now in pairs if was != now]


def _settings(case: Case) -> dict[tuple[Field, str], str | None]:
    variables = {**case.fixed_env, **case.env, **dict.fromkeys(case.secrets, "a secret")}
    variables |= dict.fromkeys(case.requires, "the receiver's value")
    return {
        ("command", "command"): shlex.join(case.command),
        ("command", "cwd"): case.cwd,
        ("inputs", "standard input"): _hash(case.stdin),
        ("timeout", "timeout"): f"{case.timeout:g} s",
        ("traffic", "the recording"): case.tape.digest if case.tape else None,
        ("inputs", "the faults"): _hash(Blob.of(repr(case.faults))) if case.faults else None,
        **{("environment", name): repr(value) for name, value in variables.items()},
    }


def _hash(blob: Blob | None) -> str | None:
    return None if blob is None else blob.sha256
