"""The few things that are asked of uv. It uses only wheels, so a build runs no setup.py."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from failarium._util.errors import FailariumError

_ONLY_WHEELS = ("--only-binary", ":all:")
_NO_SOLUTION = 1
"""uv's exit code when the index lacks what was asked for. Any other trouble gives 2."""
_PIN = re.compile(r"^([A-Za-z0-9][\w.-]*)(?:==| @ )(\S+)", re.MULTILINE)


class UnresolvedError(FailariumError):
    """The index was reached, and has no wheels that meet the requirements."""


def make_environment(folder: Path, version: str) -> None:
    """A virtual environment on this Python, or failing that on another patch release of it."""
    is_ours = version == ".".join(map(str, sys.version_info[:3]))
    for wanted in [sys.executable] if is_ours else [version, version.rpartition(".")[0]]:
        done = _run("venv", "--clear", "--no-project", "--python", wanted, str(folder))
        if done.returncode == 0:
            return
    message = f"the case ran on Python {version}, which uv can neither find nor download"
    raise FailariumError(f"{message}: {_said(done)}", code="unavailable")


def resolve(
    environment: Path,
    requirements: Iterable[str],
    *,
    preferred: Mapping[str, str] | None = None,
    barred: Iterable[str] | None = None,
) -> dict[str, str]:
    """The version, or the URL, of each package to install.

    Args:
        preferred: Versions to keep wherever the requirements allow.
        barred: Names that are never looked up. None leaves out all dependencies.
    """
    with tempfile.TemporaryDirectory() as scratch:
        pins, excludes = Path(scratch, "pins.txt"), Path(scratch, "excludes.txt")
        pins.write_text(_lines(pinned(preferred or {})))
        excludes.write_text(_lines(barred or ()))
        how = ["--no-deps"] if barred is None else ["--excludes", str(excludes)]
        _pip("compile", environment, requirements, *how, "--output-file", str(pins), "-")
        return dict(_PIN.findall(pins.read_text()))


def install(environment: Path, versions: Mapping[str, str]) -> None:
    """Install just these. A sandbox cannot write bytecode, so that is made now."""
    if versions:
        _pip("install", environment, pinned(versions), "--no-deps", "--compile-bytecode", "-r", "-")


def pinned(versions: Mapping[str, str]) -> list[str]:
    return [f"{name} @ {v}" if "://" in v else f"{name}=={v}" for name, v in versions.items()]


def _pip(command: str, environment: Path, requirements: Iterable[str], *options: str) -> None:
    python = str(environment / "bin" / "python")
    done = _run("pip", command, "--python", python, *_ONLY_WHEELS, *options, given=requirements)
    if done.returncode == _NO_SOLUTION and "No solution" in done.stderr:
        raise UnresolvedError(_said(done), code="unavailable")
    if done.returncode:
        raise FailariumError(f"uv could not get the packages: {_said(done)}", code="unavailable")


def _run(*arguments: str, given: Iterable[str] = ()) -> subprocess.CompletedProcess[str]:
    # In the current folder, uv would obey the settings of a project that may be a stranger's.
    return subprocess.run(
        [_program(), "--quiet", "--color", "never", *arguments],
        input=_lines(given),
        cwd=os.sep,
        capture_output=True,
        text=True,
        errors="replace",
    )


def _program() -> str:
    try:
        from uv import find_uv_bin
    except ImportError:
        if found := shutil.which("uv"):
            return os.path.abspath(found)
        message = "rebuilding needs uv; run pip install uv"
        raise FailariumError(message, code="unavailable") from None
    return find_uv_bin()


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _said(done: subprocess.CompletedProcess[str]) -> str:
    return " ".join(re.findall(r"[^\s×╰├│─▶]+", done.stderr))[-1000:]
