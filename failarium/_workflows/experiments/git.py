"""Reading a git repository. Only its objects are read, so no hook or filter of its ever runs."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

import attrs

from failarium._cases.snapshot import IGNORE_FILE, snapshot
from failarium._model.files import Files, path_problem
from failarium._runner.workspace import scratch
from failarium._util import cancel, limits
from failarium._util.blob import CHUNK
from failarium._util.errors import FailariumError, invalid, os_errors
from failarium._util.public import public

_LINK, _EXECUTABLE = "120000", "100755"

_REDIRECTING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
"""Set inside a hook or an alias, these would lead git to another repository than the one named."""


@public
@attrs.frozen
class Commit:
    """A git commit. For a release of a package, these are its version and name."""

    hash: str
    subject: str

    def __str__(self) -> str:
        return f"{self.hash[:12]} {self.subject}"


@attrs.frozen
class _TreeEntry:
    mode: str
    id: str
    size: int


class Repository:
    """A repository, or one folder in it, which then stands for the case's root."""

    def __init__(self, folder: Path) -> None:
        if shutil.which("git") is None:
            raise FailariumError("bisect needs git, which is not installed", code="unavailable")
        if not folder.is_dir():
            raise invalid(f"the repository {folder} is not a folder")
        self.folder = folder
        self._env = {name: v for name, v in os.environ.items() if name not in _REDIRECTING}
        self._env.update(GIT_NO_LAZY_FETCH="1", GIT_TERMINAL_PROMPT="0")
        self._git(f"{folder} is not in a git repository", "rev-parse", "--git-dir")

    def history(self, good: str, bad: str) -> list[Commit]:
        """The commits from `good` to `bad`, both included, along first parents."""
        first, last = self._resolve(good, "good"), self._resolve(bad, "bad")
        if first == last:
            raise invalid(f"good and bad are the same commit, {first[:12]}")
        listing = ("rev-list", "--first-parent", "--format=%P%x00%s", "--encoding=UTF-8")
        failure = f"cannot read the history of {self.folder}"
        lines = self._git(failure, *listing, last, f"^{first}", "--").split(b"\n")[:-1]
        parent = lines[-1].partition(b"\0")[0].split()[:1] if lines else []
        if parent != [first.encode()]:
            hint = "are they the wrong way round?" if not lines else "name one that is"
            hint += f", such as {parent[0].decode()[:12]}" if parent else ""
            raise invalid(f"good ({good}) is not in the first-parent history of {bad}; {hint}")
        lines += self._git(failure, *listing, "--max-count=1", first, "--").split(b"\n")[:-1]
        return [
            Commit(title.split()[1].decode(), rest.partition(b"\0")[2].decode(errors="replace"))
            for title, rest in zip(lines[::2], lines[1::2], strict=True)
        ][::-1]

    def paths(self, commit: Commit) -> set[str]:
        return set(self._entries(commit))

    def files(self, commit: Commit, exclude: Iterable[str]) -> Files:
        """What capture would take from a checkout of `commit`, which is made and removed here."""
        entries = self._entries(commit)
        what = f"the commit {commit.hash[:12]}"
        limits.check(what, len(entries), limits.FILES, "files")
        limits.check(what, sum(entry.size for entry in entries.values()), limits.TOTAL_BYTES)
        with scratch() as folder:
            (root := folder / "commit").mkdir()
            with os_errors(f"cannot check out {what}"):
                # Today's rules hold for all commits, or old ones would bring in private files.
                if (rules := self.folder / IGNORE_FILE).is_file():
                    entries.pop(IGNORE_FILE, None)
                    shutil.copyfile(rules, root / IGNORE_FILE)
                self._check_out(entries, root)
            return snapshot(root, exclude).files

    def _resolve(self, revision: str, role: str) -> str:
        failure = f"the {role} revision {revision!r} is not a commit in {self.folder}"
        if not isinstance(revision, str) or revision.startswith(("-", "^")) or "\0" in revision:
            raise invalid(failure)
        found = self._git(failure, "rev-parse", "--quiet", "--verify", revision).decode().strip()
        peeled = self._git(failure, "rev-parse", "--quiet", "--verify", f"{found}^{{commit}}")
        return peeled.decode().strip()

    def _entries(self, commit: Commit) -> dict[str, _TreeEntry]:
        entries = {}
        listed = self._git(f"cannot read {commit.hash}", "ls-tree", "-rlz", commit.hash)
        for line in filter(None, listed.split(b"\0")):
            facts, _, path = os.fsdecode(line).partition("\t")
            mode, kind, id, size = facts.split()
            if kind == "blob" and not path_problem(path):
                if not size.isdigit():
                    raise invalid(f"{self.folder} lacks {path} of {commit.hash[:12]}; fetch it")
                entries[path] = _TreeEntry(mode, id, int(size))
        return entries

    def _check_out(self, entries: dict[str, _TreeEntry], root: Path) -> None:
        # With all folders made first and no file opened through a link, nothing lands outside.
        for folder in {path.rpartition("/")[0] for path in entries}:
            (root / folder).mkdir(parents=True, exist_ok=True)
        with subprocess.Popen(
            ["git", "cat-file", "--batch"],
            cwd=self.folder,
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as git:
            assert git.stdin is not None and git.stdout is not None  # noqa: PT018
            for path, entry in entries.items():
                cancel.check()
                git.stdin.write(f"{entry.id}\n".encode())
                git.stdin.flush()
                if git.stdout.readline().split()[1:2] != [b"blob"]:
                    raise OSError(f"git cannot read {path}")
                if entry.mode == _LINK:
                    os.symlink(git.stdout.read(entry.size), root / path)
                else:
                    with open(root / path, "xb") as file:
                        for left in range(entry.size, 0, -CHUNK):
                            file.write(git.stdout.read(min(left, CHUNK)))
                    os.chmod(root / path, 0o755 if entry.mode == _EXECUTABLE else 0o644)
                if git.stdout.read(1) != b"\n":
                    raise OSError(f"git gave only a part of {path}")

    def _git(self, failure: str, *arguments: str) -> bytes:
        with os_errors(failure):
            done = subprocess.run(
                ["git", *arguments],
                cwd=self.folder,
                env=self._env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
            )
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
            raise invalid(failure + (said and f" (git: {said})"))
        return done.stdout
