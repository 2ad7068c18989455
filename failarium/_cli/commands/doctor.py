import platform
import re
import sys
from importlib import metadata
from pathlib import Path

import click

from failarium._archive.reader import VERSIONS
from failarium._cli import terminal
from failarium._cli.reply import Reply
from failarium._runner import clock
from failarium._runner.sandbox import bubblewrap
from failarium._util.plugins import REGISTRIES


@click.command("doctor")
def command() -> Reply:
    """Say what is installed and what this machine supports."""
    version = metadata.version("failarium")
    broken = [f"{e.name}: {e.error}" for r in REGISTRIES for e in r.installed() if e.error]
    required = [line for line in metadata.requires("failarium") or [] if "extra ==" not in line]
    names = [re.split(r"[^\w.-]", line)[0] for line in required]
    python = {
        "executable": sys.executable,
        "implementation": platform.python_implementation(),
        "version": platform.python_version(),
    }
    obstacles = {"isolation": bubblewrap.obstacle(), "clock": clock.obstacle()}
    data = {
        **{name: {"available": not why, "reason": why} for name, why in obstacles.items()},
        "archive_format": max(VERSIONS),
        "broken_plugins": broken,
        "cwd": Path.cwd(),
        "executable": sys.argv[0],
        "offline": True,  # Failarium itself needs no network
        "python": python,
        "runtime_dependencies": [f"{name} {metadata.version(name)}" for name in names],
        "status": "degraded" if broken else "ok",
        "version": version,
    }
    rows = {
        "Python": "{implementation} {version} ({executable})".format_map(python),
        "archive formats": ", ".join(map(str, VERSIONS)),
        "--isolate": obstacles["isolation"] or "works (bubblewrap)",
        "--clock": obstacles["clock"] or "works (libfaketime)",
        "broken plugins": "\n".join(broken),
    }
    return Reply(data, [f"failarium {version}: {data['status']}", *terminal.fields(rows)])
