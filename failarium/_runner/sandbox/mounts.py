"""What a sandbox shows of this machine. The machine alone decides: a case has no say in it."""

import glob
import os
import site
import sys
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path

from failarium._util.errors import invalid

PATHS_VARIABLE = "FAILARIUM_SANDBOX_PATHS"
"""More files and folders to show, read-only, separated as in PATH."""

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib*", "/nix/store", "/gnu/store", "/sys/devices/system/cpu")
_ETC = (
    *("alternatives", "ld.so.*", "ld-musl*", "passwd", "group", "nsswitch.conf", "hosts"),
    *("protocols", "services", "mime.types", "os-release", "*_version", "localtime", "timezone"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies"),
    *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
    *("python3*", "java*", "perl", "fonts", "terminfo", "locale.alias"),
)
"""All that programs need of /etc. The rest of it has keys and passwords that root may read."""
_OF_A_PREFIX = ("bin", "lib", "lib64", "libexec", "pyvenv.cfg")
"""What an installation runs on. Its folder may hold much else: think of `python -m venv .`."""
_SIGNS = ("lib/python*", "lib/pypy*", "lib/node_modules")
"""What tells an installation from any other folder with a `bin` in it."""
_PREFIX_VARIABLES = ("VIRTUAL_ENV", "CONDA_PREFIX")
_PATH_VARIABLES = (
    *("LD_LIBRARY_PATH", "NODE_PATH", "JAVA_HOME", "PYENV_ROOT", "SSL_CERT_DIR", "SSL_CERT_FILE"),
    *("CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"),
)
_MOST_LINKS = 40


class View:
    """The system and this machine's runtimes, each at its own path, with the links to them."""

    def __init__(self, trusted: Iterable[str] = (), *, own: Iterable[Path] = ()) -> None:
        self.own = tuple(own)
        """The run's own folders: the only ones that it can change."""
        self._shown: set[Path] = set()
        self._links: dict[Path, str] = {}
        self._prefixes: set[Path] = set()
        home = Path(os.path.expanduser("~")).absolute()
        self._private = (home.resolve(), Path("/tmp"), Path("/run"), Path("/var"), Path.cwd())
        self._blank = {Path("/tmp")}
        # A service's home may be / or a folder of programs, which cannot be blanked.
        if home.name not in ("", "bin", "sbin"):
            self._blank.add(self._follow(home))
        for pattern in (*_SYSTEM, *(f"/etc/{name}" for name in _ETC)):
            for path in glob.glob(pattern):
                self._show(path)
        self._show_runtimes()
        for path in (*trusted, *_chosen()):
            self._show(path)
            self._show_prefix(path)

    def shows(self, path: str | Path) -> bool:
        real = Path(os.path.realpath(path))
        return self._covers(real) or any(map(real.is_relative_to, self.own))

    def arguments(self) -> Iterator[str]:
        """Bubblewrap's options for what is shown of the machine, outer mounts first."""
        for path in sorted(self._shown | self._blank):
            if path not in self._shown:
                yield from ("--tmpfs", str(path))
            elif not self._covers(path.parent) or path == path.parent:
                yield from ("--ro-bind-try", str(path), str(path))
        for path, target in self._links.items():
            if not self._covers(path):
                yield from ("--symlink", target, str(path))

    def _covers(self, path: Path) -> bool:
        mounts = (p for p in (path, *path.parents) if p in self._shown or p in self._blank)
        return next(mounts, None) in self._shown

    def _show_runtimes(self) -> None:
        for prefix in (sys.prefix, sys.base_prefix, *_listed(*_PREFIX_VARIABLES)):
            self._show_prefix(prefix)
        for path in _own_code():
            self._show(path)
        for path in _listed(*_PATH_VARIABLES):
            self._offer(path)
        for folder in _listed("PATH"):
            self._show_programs(Path(folder))
        # A replay also looks for a case's runtimes in the current folder. An earlier run may have
        # had that as its workspace, so a link there counts only if it leads to a runtime.
        for marker in glob.glob("*/pyvenv.cfg", include_hidden=True):
            self._show_prefix(os.path.dirname(marker))
        if os.path.basename(os.path.realpath("node_modules")) == "node_modules":
            self._offer("node_modules")

    def _show_programs(self, folder: Path) -> None:
        """A folder on PATH, with the installations that its programs belong to."""
        if self.shows(folder):
            self._follow(folder)
        elif self._offer(folder):
            if folder.name == "shims":  # of pyenv, asdf and the like, whose versions lie beside it
                self._offer(folder.parent)
            self._show_installation(folder)
            for link in _links_in(folder):
                if os.path.isfile(link) and os.access(link, os.X_OK):
                    self._show(link)
                    self._show_installation(link.resolve().parent)

    def _show_installation(self, programs: Path) -> bool:
        """All that the `programs` folder runs on, if it is the `bin` of an installation."""
        prefix = programs.parent
        found = programs.name == "bin" and any(glob.glob(s, root_dir=prefix) for s in _SIGNS)
        if found:
            self._show_prefix(prefix)
        return found

    def _show_prefix(self, prefix: str | Path) -> None:
        if (real := self._follow(prefix)) in self._prefixes or self._covers(real):
            return
        self._prefixes.add(real)
        if os.path.isdir(real / "conda-meta"):
            self._offer(real)
        for part in (real / name for name in _OF_A_PREFIX):
            if Path(os.path.realpath(part)).parent == real:
                self._show(part)
        for link in _links_in(real / "bin"):  # such as that of a virtual environment to its Python
            if self.shows(link) or self._show_installation(Path(os.path.realpath(link)).parent):
                self._follow(link)

    def _offer(self, path: str | Path) -> bool:
        """Show `path` unless it holds the home folder, the current one or others' sockets."""
        real = Path(os.path.realpath(path))
        if any(place.is_relative_to(real) for place in self._private):
            return False
        return self._show(path)

    def _show(self, path: str | Path) -> bool:
        if found := os.path.exists(path):
            self._shown.add(self._follow(path))
        return found

    def _follow(self, path: str | Path) -> Path:
        """Where `path` leads. Each link on the way is noted, to be made again in the sandbox."""
        here, links = Path("/"), 0
        ahead = list(reversed(Path(path).absolute().parts))
        while ahead:
            here = here.parent if (name := ahead.pop()) == ".." else here / name
            if os.path.islink(here) and (links := links + 1) < _MOST_LINKS:
                self._links[here] = target = os.readlink(here)
                here = here.parent
                ahead += reversed(Path(target).parts)
        return here


def _links_in(folder: Path) -> list[Path]:
    return [folder / n for n in glob.glob("*", root_dir=folder) if os.path.islink(folder / n)]


def _listed(*variables: str) -> list[str]:
    values = (os.environ.get(name, "") for name in variables)
    return [path for value in values for path in value.split(os.pathsep) if os.path.isabs(path)]


def _chosen() -> Iterator[str]:
    for path in filter(None, os.environ.get(PATHS_VARIABLE, "").split(os.pathsep)):
        if not os.path.exists(path := os.path.expanduser(path)):
            raise invalid(f"{PATHS_VARIABLE} names {path}, which does not exist")
        yield path


def _own_code() -> Iterator[str]:
    """Failarium's packages, which `failarium mcp wrap` needs, however they were installed."""
    for package in ("failarium", "failarium_plugins"):
        spec = find_spec(package)
        yield from (spec and spec.submodule_search_locations) or ()
    if site.ENABLE_USER_SITE:
        yield site.getusersitepackages()
