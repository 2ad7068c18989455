"""The case as a fix would leave it, and an account of all that this changes."""

import posixpath
from collections.abc import Iterable, Mapping
from pathlib import Path

import attrs
from pathspec import GitIgnoreSpec

from failarium._cases.host_inputs import relocate
from failarium._cases.snapshot import globs
from failarium._cases.swap_source import Roles, differing, swapped, version_in, with_source
from failarium._model.case import Case, Command, words
from failarium._model.file_roles import PROMPT_FILES
from failarium._model.verdict import Verdict
from failarium._redact.names import looks_secret
from failarium._util import limits
from failarium._util.errors import invalid
from failarium._util.wording import some
from failarium._workflows.experiments.changes import Change, case_changes
from failarium._workflows.experiments.experiment import Experiment, VerdictCounts

_FIELDS = ("source", "command", "environment", "timeout", "concurrency", "output")
_FILE_FIELDS = {"inputs": "*", "prompt": PROMPT_FILES}
_MOST_SOUGHT = 1000


@attrs.frozen(kw_only=True)
class FixedCase:
    base: Case
    """What the candidate is measured against."""
    case: Case
    root: Path
    tree: Case
    """The base with all of the root's files."""
    roles: Roles
    allowed: Mapping[str, str]
    allowed_files: Mapping[str, GitIgnoreSpec]
    restored: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        base: Case,
        root: Path | None,
        exclude: Iterable[str],
        roles: Roles,
        allowed: Mapping[str, str] | None,
    ) -> "FixedCase":
        """`base` with the root's source, and with those of its inputs that are allowed.

        With no root, it keeps its own files.
        """
        allowed = _checked(allowed or {})
        tree = base if root is None else version_in(root, base, roles, exclude)
        picked = {
            field: globs([_FILE_FIELDS.get(field, field)], "allow_change")
            for field in allowed
            if field not in _FIELDS
        }
        for field in picked.keys() - {"inputs"}:
            if not any(map(picked[field].match_file, [*base.files, *tree.files])):
                fields = ", ".join([*_FIELDS[1:], *_FILE_FIELDS])
                raise invalid(f"{field!r} matches no file; a change is to a file, or to {fields}")

        def is_allowed_input(path: str) -> bool:
            is_picked = any(spec.match_file(path) for spec in picked.values())
            return is_picked and not roles.is_source(path, base, tree)

        return cls(
            base=base,
            case=swapped(with_source(base, tree, roles), tree, is_allowed_input),
            root=root or Path(),
            tree=tree,
            roles=roles,
            allowed=allowed,
            allowed_files=picked,
        )

    def adjusted(
        self, command: Command | None, env: Mapping[str, str | None] | None, timeout: float | None
    ) -> "FixedCase":
        case, variables = self.case, {**self.case.env, **(env or {})}
        for name in env or {}:
            if name in case.secrets or looks_secret(name):
                raise invalid(f"{name} is a secret, so it has a placeholder and cannot be set")
        if command is not None:
            case = attrs.evolve(case, command=[relocate(w, self.root) for w in words(command)])
        case = attrs.evolve(
            case,
            env={name: relocate(v, self.root) for name, v in variables.items() if v is not None},
            requires=set(case.requires).difference(env or ()),
            timeout=case.timeout if timeout is None else timeout,
        )
        return attrs.evolve(self, case=case)

    def changes(self, more: Iterable[Change]) -> list[Change]:
        """All that differs from the base, each with the reason for which it is allowed."""

        def reason(change: Change) -> str | None:
            if change.field != "inputs":
                return self.allowed.get(change.field)
            fields = (f for f, spec in self.allowed_files.items() if spec.match_file(change.name))
            return self.allowed.get(next(fields, ""))

        found = [*case_changes(self.base, self.case, self.roles), *more]
        return [attrs.evolve(change, reason=change.reason or reason(change)) for change in found]

    def kept(self) -> list[str]:
        """The candidate's files that are otherwise in the root, or are not there."""
        return [p for p in differing(self.case.files, self.tree.files) if p in self.case.files]

    def absent(self) -> list[str]:
        """The root's inputs that the candidate runs without."""
        return [path for path in self.tree.files if path not in self.case.files]

    def _lost(self) -> list[str]:
        """Those of them that the old program knows by name.

        Minimizing drops a file that is read only after the point of failure, which a fixed program
        gets past. A file that only the new source names is a new input instead.
        """
        sources = [
            blob.read()
            for path, blob in self.base.files.blobs.items()
            if blob.size <= limits.MIB and self.roles.is_source(path, self.base)
        ]
        text = b"\n".join([*sources, *map(str.encode, self.base.command)])
        sought = [p for p in self.absent() if not self.roles.inputs.match_file(p)][:_MOST_SOUGHT]
        return [path for path in sought if posixpath.basename(path).encode() in text]

    def completed(self, experiment: Experiment, trials: int) -> "FixedCase":
        """With the lost inputs on both sides, if the old program still fails with them."""

        def until_seen(tally: VerdictCounts) -> int:
            return tally.total() if tally[Verdict.SEEN] or tally[Verdict.INCONCLUSIVE] else trials

        if not (lost := self._lost()):
            return self
        base, case = (swapped(c, self.tree, set(lost).__contains__) for c in (self.base, self.case))
        control = experiment.sample(base, until_seen, "control")._unless_interrupted()
        if not control.seen:
            return self
        return attrs.evolve(self, base=base, case=case, restored=tuple(lost))

    def why_unchanged(self) -> str:
        """For a candidate in which none of the base's source has changed."""
        if inputs := self.kept() or self.absent():
            return (
                "the case's source is unchanged; only inputs differ, and it keeps its own: "
                f"{some(inputs)}; "
                f"if that is the fix, pass --allow-change {inputs[0]}:REASON"
            )
        return f"none of the case's files differs in {self.root}"


def _checked(allowed: Mapping[str, str]) -> Mapping[str, str]:
    if not isinstance(allowed, Mapping):
        raise invalid(f"allow_change maps each field to a reason, and {allowed!r} does not")
    for field, reason in allowed.items():
        if not (isinstance(reason, str) and reason.strip()):
            raise invalid(f"a change to {field} needs a reason, as in {field}:REASON")
    return allowed
