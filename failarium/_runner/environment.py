"""What a run gets from this machine: a few variables, its runtime folders and its program."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from failarium._model.case import Case
from failarium._model.files import parents
from failarium._model.manifest import ROOT_VARIABLE
from failarium._model.signature import ROOT
from failarium._redact.secrets import placeholder
from failarium._util.errors import FailariumError

HOST_VARIABLES = (
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "LD_LIBRARY_PATH",
    "DYLD_LIBRARY_PATH",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "JAVA_HOME",
    "NODE_PATH",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
)
"""These say where things are on this machine, so each run takes them from the machine it is on."""

CONSENT = "FAILARIUM_SANDBOX_ENV"
"""The variables that an isolated case may ask for, separated by commas."""

Shows = Callable[[str], bool]
"""Whether a run can see a path."""

_PYTHON = re.compile(r"(?:python|pypy)[\d.]*t?")


def variables(case: Case, root: Path, temp: Path, secrets: Mapping[str, str]) -> dict[str, str]:
    """The whole environment of a run. A secret whose value is not given gets its placeholder."""
    own = {**case.fixed_env, **dict(case.tape.base_urls), **case.env}
    return {
        **{name: os.environ[name] for name in HOST_VARIABLES if name in os.environ},
        "TMPDIR": str(temp),
        **{name: expand(value, root) for name, value in own.items()},
        **{name: secrets.get(name, placeholder(name)) for name in case.secrets},
        ROOT_VARIABLE: str(root),
    }


def of_the_shell(case: Case, root: Path) -> dict[str, str]:
    """The environment of a run in place: this process's own, with what the case has settled."""
    # What the user's proxy is spared, the recorder must still see. It goes out by their rules.
    own = {name: value for name, value in os.environ.items() if name.lower() != "no_proxy"}
    return {**case.fixed_env, **dict(case.tape.base_urls), **own, ROOT_VARIABLE: str(root)}


def required(case: Case, *, isolated: bool) -> dict[str, str]:
    """This machine's values for the variables that the case has by name only, and needs."""
    if missing := ", ".join(name for name in case.requires if name not in os.environ):
        raise FailariumError(
            f"this case was shared without the value of {missing}; set it, and run the case again",
            code="unavailable",
        )
    # Or a case could name a credential of the user's, and be handed it.
    allowed = os.environ.get(CONSENT, "").replace(" ", "").split(",")
    if isolated and not set(case.requires).issubset(allowed):
        names = ",".join(case.requires)
        raise FailariumError(
            f"this case asks for your value of {names}; to let it into the sandbox, "
            f"set {CONSENT}={shlex.quote(names)}",
            code="unavailable",
        )
    return {name: os.environ[name] for name in case.requires}


def everything(path: str) -> bool:
    return True


def expand(text: str, root: Path) -> str:
    return text.replace(ROOT, str(root))


def is_python(program: str) -> bool:
    return _PYTHON.fullmatch(os.path.basename(program)) is not None


def find_runtimes(case: Case, shows: Shows = everything) -> dict[str, str]:
    """Where this machine has each runtime folder: as at capture, or in the current folder."""
    found = {}
    for folder, origin in case.runtimes.items():
        for place in map(os.path.realpath, [folder, os.path.expanduser(origin)]):
            # A sandbox shows the parts of a virtual environment, not its whole folder.
            if os.path.isdir(place) and (shows(place) or shows(f"{place}/pyvenv.cfg")):
                found[folder] = place
    return found


def virtual_environments(case: Case) -> list[str]:
    """Those of the case's runtimes that are neither Node's packages nor a folder of its build."""
    program = os.path.normpath(os.path.join(case.cwd, expand(case.command[0], Path())))

    def holds_only_the_program(folder: str) -> bool:
        return program.startswith(f"{folder}/") and not program.startswith(f"{folder}/bin/")

    others = (f for f in case.runtimes if os.path.basename(f) != "node_modules")
    return [folder for folder in others if not holds_only_the_program(folder)]


def link_runtimes(runtimes: Mapping[str, str], root: Path) -> None:
    for folder, place in runtimes.items():
        link = root / folder
        # One link inside another would be a write outside the workspace.
        if runtimes.keys().isdisjoint(parents(folder)) and not link.exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(place)


def locate(
    program: str, cwd: Path, env: Mapping[str, str], shows: Shows = everything
) -> str | None:
    """The file that running `program` in `cwd` would execute."""
    folders = [""] if "/" in program else os.get_exec_path(env)
    places = (os.path.join(cwd, folder, program) for folder in folders)
    return next(filter(shows, filter(shutil.which, places)), None)


def is_own_file(case: Case, program: str, root: Path) -> bool:
    """Whether a program is given by a path into the workspace, and outside its runtimes."""
    path = os.path.relpath(os.path.join(root, case.cwd, program), root)
    is_inside = "/" in program and not path.startswith("../")
    return is_inside and case.runtimes.keys().isdisjoint(parents(path))


def stand_in(case: Case, program: str, root: Path) -> str | None:
    """This machine's own copy of a program that is not where the case says it is."""
    if is_own_file(case, program, root):
        return None  # Its absence is the truth.
    name = os.path.basename(program)
    if is_python(name):
        return shutil.which(name) or shutil.which("python3") or sys.executable
    return shutil.which(name)
