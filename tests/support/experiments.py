"""Quick programs and real repositories for the tests of experiments."""

import os
import subprocess

import attrs

import failarium as fa

BUGGY = 'echo checked\nif grep -q , input.txt; then echo "error: a comma" >&2; exit 1; fi\n'
FIXED = "echo checked\n"


def shell(script, files=(), **fields):
    """A case that runs `script`, and whose failure is exit 1 unless `fields` say otherwise."""
    fields = {"predicate": fa.exit_code(1), **fields}
    return fa.Case(command=["sh", "main.sh"], files={"main.sh": script, **dict(files)}, **fields)


def comma_case(**fields):
    """A case of `BUGGY` with its captured failure, as capture would make it."""
    case = shell(BUGGY, {"input.txt": "1,299"}, predicate=None, checkpoint="checked")
    return attrs.evolve(case, expected=fa.replay(case).outcome, **fields)


def git(repo, *arguments):
    env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    done = subprocess.run(
        ["git", *author, *arguments], cwd=repo, env=env, capture_output=True, text=True, check=True
    )
    return done.stdout.strip()


def commit(repo, files):
    """Commit these changes, in which None removes a file, and give the hash."""
    if not repo.exists():
        repo.mkdir()
        git(repo, "init", "--initial-branch=main")
    for path, text in files.items():
        (repo / path).parent.mkdir(parents=True, exist_ok=True)
        (repo / path).unlink() if text is None else (repo / path).write_text(text)
    git(repo, "add", "--all")
    git(repo, "commit", "--allow-empty", "--message", "A change")
    return git(repo, "rev-parse", "HEAD")


def contents(folder):
    """Every file under `folder`, with its bytes."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
