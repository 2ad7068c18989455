"""What a bisection searches: a repository's commits, or a package's releases."""

from collections.abc import Iterable
from typing import Protocol

from failarium._cases.swap_source import Roles, differing, misplaced, swapped, version
from failarium._model.case import Case
from failarium._util.errors import invalid
from failarium._workflows.experiments.experiment import Experiment
from failarium._workflows.experiments.git import Commit, Repository


class History(Protocol):
    noun: str
    commits: list[Commit]
    """From the good one to the bad one."""

    def trial(self, at: int, experiment: Experiment) -> tuple[Case, Experiment]:
        """What to run for one of the commits, and how."""

    def name(self, at: int) -> str: ...

    def kept(self, since: int | None = None) -> list[str]:
        """The files that the bad end has otherwise than the case, or than the commit `since`,
        and that were not swapped."""


class Commits:
    noun = "commit"

    def __init__(
        self,
        case: Case,
        repository: Repository,
        commits: list[Commit],
        roles: Roles,
        exclude: Iterable[str],
    ) -> None:
        self.commits = commits
        self._case, self._repository, self._roles, self._exclude = case, repository, roles, exclude
        self._tracked = repository.paths(commits[-1])
        """The paths in the bad revision. Source that is not among them, such as a script written
        to show the failure, stays where a commit lacks it."""
        self._ends: dict[int, Case] = {}
        if why := misplaced(case, self._tracked, roles):
            where = f"{repository.folder} at {commits[-1].hash[:12]}"
            raise invalid(f"{where} does not hold this case's program: {why}")

    def trial(self, at: int, experiment: Experiment) -> tuple[Case, Experiment]:
        other = version(self._case, self._repository.files(self.commits[at], self._exclude))
        if at in (0, len(self.commits) - 1):
            self._ends[at] = other
        return swapped(self._case, other, lambda path: self._takes(path, other)), experiment

    def name(self, at: int) -> str:
        return str(self.commits[at])

    def kept(self, since: int | None = None) -> list[str]:
        newest = self._ends.get(len(self.commits) - 1, self._case)
        older = self._case if since is None else self._ends[since]
        return [p for p in differing(older.files, newest.files) if not self._takes(p, newest)]

    def _takes(self, path: str, other: Case) -> bool:
        if path not in self._case.files:
            return not self._roles.inputs.match_file(path)
        followed = path in other.files or path in self._tracked
        return followed and self._roles.is_source(path, self._case)


class Releases:
    noun = "release"

    def __init__(self, case: Case, package: str, good: str, bad: str | None) -> None:
        """With no `bad`, that is the version which the case was captured with."""
        from packaging.utils import canonicalize_name

        from failarium._runner.python.rebuild import releases

        installed = case.machine.packages if case.machine else {}
        captured = {canonicalize_name(name): each for name, each in installed.items()}
        if not (bad := bad or captured.get(canonicalize_name(package))):
            raise invalid(f"the case was captured without {package}, so say which version is bad")
        self._case, self._package = case, package
        self.commits = [Commit(each, package) for each in releases(case, package, good, bad)]

    def trial(self, at: int, experiment: Experiment) -> tuple[Case, Experiment]:
        spec = f"{self._package}=={self.commits[at].hash}"
        experiment = experiment.with_packages([*experiment.settings.packages, spec])
        experiment.settings.rebuilt(self._case)  # One that cannot be installed is skipped.
        return self._case, experiment

    def name(self, at: int) -> str:
        return f"{self._package} {self.commits[at].hash}"

    def kept(self, since: int | None = None) -> list[str]:
        return []
