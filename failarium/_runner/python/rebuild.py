"""Building the Python and the packages that a case was captured with, once, in a cache.

A case may be a stranger's. So it supplies only names and versions, which are checked before uv
sees them, and the index is the one that this machine's uv is set to use. A name that was installed
from a folder or a URL is never looked up, since anyone may have published under it.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
import sys
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import attrs
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from failarium._model.case import Case
from failarium._runner.python import host, uv
from failarium._util import validators
from failarium._util.errors import FailariumError, invalid, os_errors, warn
from failarium._util.wording import some

_NAME = re.compile(r"[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?", re.ASCII)
_PYTHON = re.compile(r"\d\.\d{1,3}\.\d{1,3}", re.ASCII)
_FUNCTION = re.compile(r"[\w.]+:[\w.]+")
_BUILT = "failarium.json"
"""It is written last, so a folder without it is a build that was cut short."""


@attrs.frozen
class Rebuilt:
    folder: Path
    packages: Mapping[str, str]

    def program(self, name: str) -> str | None:
        path = self.folder / "bin" / name
        return str(path) if path.is_file() else None


@attrs.frozen(kw_only=True)
class _Recipe:
    python: str
    pins: Mapping[str, str]
    barred: Sequence[str]
    swaps: Sequence[str]
    scripts: Mapping[str, str]
    uses_failarium: bool
    linked: Sequence[str] = attrs.field(factory=host.identity)


def checked_specs(specs: Iterable[str]) -> tuple[str, ...]:
    checked = []
    for spec in validators.items(specs, "packages"):
        try:
            checked.append(str(Requirement(spec)))
        except (InvalidRequirement, TypeError):
            raise invalid(f"{spec!r} is not a requirement such as openai==2.24.0") from None
    return tuple(checked)


def rebuilt(case: Case, swaps: Sequence[str] = ()) -> Rebuilt:
    """The case's environment, with `swaps` in place of the versions that they name."""
    recipe = _recipe(case, swaps)
    key = hashlib.sha256(json.dumps(attrs.asdict(recipe), sort_keys=True).encode()).hexdigest()
    folder = _cache() / key[:16]
    with os_errors(f"cannot build an environment in {folder}"):
        if not _is_built(folder):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with open(folder.with_suffix(".lock"), "wb") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not _is_built(folder):
                    _build(folder, recipe, case)
        return Rebuilt(folder, json.loads((folder / _BUILT).read_text()))


def releases(case: Case, name: str, good: str, bad: str) -> list[str]:
    """The versions from `good` to `bad` that have wheels for the case's Python, oldest first."""
    if not _NAME.fullmatch(name):
        raise invalid(f"{name!r} is not the name of a package")
    if not (_is_version(good) and _is_version(bad)):
        raise invalid(f"with a package, good and bad are its versions, not {good!r} and {bad!r}")
    if Version(good) >= Version(bad):
        raise invalid(f"the good version, {good}, must be older than the bad one, {bad}")
    folder, found = rebuilt(case, [f"{name}=={bad}"]).folder, [bad]
    while True:  # uv lists no versions, but it names the newest one in a range.
        try:
            found += uv.resolve(folder, [f"{name}>{good},<{found[-1]}"]).values()
        except uv.UnresolvedError:
            return [good, *reversed(found)]


def _cache() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(base, "failarium", "environments").expanduser().resolve()


def _is_built(folder: Path) -> bool:
    return (folder / _BUILT).exists() and (folder / "bin" / "python").exists()


def _recipe(case: Case, swaps: Sequence[str]) -> _Recipe:
    machine = case.machine
    if machine is None or not _PYTHON.fullmatch(machine.python or ""):
        raise invalid("this case does not say which Python it ran on, so it cannot be rebuilt")
    for name, version in machine.packages.items():
        if not (_NAME.fullmatch(name) and _is_version(version)):
            raise invalid(f"the case lists {name!r:.80} {version!r:.40}, which is no package")
    needs = machine.packages if machine.needs is None else machine.needs
    local = _likely_local(case) if machine.local is None else machine.local
    barred = {canonicalize_name(name) for name in ["failarium", *local] if _NAME.fullmatch(name)}
    versions = {canonicalize_name(n): machine.packages[n] for n in needs if n in machine.packages}
    return _Recipe(
        python=str(machine.python),
        pins={name: version for name, version in versions.items() if name not in barred},
        barred=sorted(barred - {canonicalize_name(Requirement(spec).name) for spec in swaps}),
        swaps=sorted(swaps),
        scripts=_own_scripts(case),
        uses_failarium="failarium" in needs,
    )


def _own_scripts(case: Case) -> dict[str, str]:
    """The commands that the case's project declares. It is never installed, but it has its code."""
    try:
        declared = tomllib.loads(case.files["pyproject.toml"].decode())["project"][
            "scripts"
        ].items()
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        return {}
    return {n: to for n, to in declared if _NAME.fullmatch(n) and _FUNCTION.fullmatch(str(to))}


def _write_scripts(folder: Path, scripts: Mapping[str, str]) -> None:
    for name, target in scripts.items():
        module, _, function = target.partition(":")
        start = f"from {module} import {function.partition('.')[0]}"
        if not (script := folder / "bin" / name).exists():
            script.write_text(
                f"#!/usr/bin/env python\nimport sys\n{start}\nsys.exit({function}())\n"
            )
            script.chmod(0o755)


def _is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return text == text.strip()


def _likely_local(case: Case) -> Iterator[str]:
    """An older case does not say where its packages came from, but its own project shows."""
    assert case.machine
    parts = {part.removesuffix(".py") for path in case.files for part in path.split("/")[:2]}
    for path in case.files.keys() & {"pyproject.toml", "setup.py", "setup.cfg"}:
        text = case.files[path].decode(errors="replace")
        parts.update(re.findall(r"""\bname *= *["']?([\w.-]+)""", text))
    own = set(map(canonicalize_name, parts))
    for name, version in case.machine.packages.items():
        if canonicalize_name(name) in own or Version(version).local or ".dev" in version:
            yield name


def _build(folder: Path, recipe: _Recipe, case: Case) -> None:
    assert case.machine
    if case.machine.needs is None and case.machine.local is None and recipe.pins:
        warn(
            "this case does not say which packages it needs, or where they came from, so all "
            f"{len(recipe.pins):,} of its list are taken from the index by name"
        )
    try:
        uv.make_environment(folder, recipe.python)
        versions = _versions(folder, recipe)
        (site_packages,) = folder.glob("lib/*/site-packages")
        is_other_python = site_packages.parent.name != "python{}.{}".format(*sys.version_info)
        if recipe.uses_failarium and is_other_python:
            versions = _available(folder, host.compiled_dependencies()) | versions
        uv.install(folder, versions)
        host.link_into(folder, site_packages)
        _write_scripts(folder, recipe.scripts)
        (folder / f"{_BUILT}.part").write_text(json.dumps(versions))
        (folder / f"{_BUILT}.part").rename(folder / _BUILT)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _versions(folder: Path, recipe: _Recipe) -> dict[str, str]:
    swapped = {canonicalize_name(Requirement(spec).name) for spec in recipe.swaps}
    wanted = {name: version for name, version in recipe.pins.items() if name not in swapped}
    kept = _available(folder, wanted)
    if lost := uv.pinned({name: v for name, v in wanted.items() if name not in kept}):
        warn(f"the index has no wheel of {some(lost)} for this machine, so the rebuild lacks it")
    if not recipe.swaps:
        return kept
    try:
        barred = [*recipe.barred, *(wanted.keys() - kept.keys())]
        return uv.resolve(folder, [*kept, *recipe.swaps], preferred=recipe.pins, barred=barred)
    except uv.UnresolvedError as error:
        message = f"{some(recipe.swaps)} cannot be installed: {error}"
        raise FailariumError(message, code="unavailable") from None


def _available(folder: Path, pins: Mapping[str, str]) -> dict[str, str]:
    """Those that the index has. uv names only the first that it lacks, so the list is halved."""
    try:
        return uv.resolve(folder, uv.pinned(pins)) if pins else {}
    except uv.UnresolvedError:
        items = list(pins.items())
        halves = (items[: len(items) // 2], items[len(items) // 2 :]) if len(items) > 1 else ()
        return {n: v for half in halves for n, v in _available(folder, dict(half)).items()}
