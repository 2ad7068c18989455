from pathlib import Path

import click

from failarium._cases.snapshot import IGNORE_FILE
from failarium._cli import options
from failarium._cli.reply import Reply
from failarium._util import atomic

_STARTER = b"""\
# What capture leaves out, in gitignore syntax. Version control, virtual
# environments, caches and .env files are left out already; `!name` brings one back.
secrets/**
*.pem
*.key
.env
"""


@click.command("init")
@click.argument("folder", type=options.PATH, default=".", metavar="[DIR]")
def command(folder: Path) -> Reply:
    """Write a starter .failariumignore."""
    path = folder.absolute() / IGNORE_FILE
    if path.exists():
        data = {"created": False, "path": path, "reason": "already_exists"}
        return Reply(data, [f"{path} already exists, and was left as it is"])
    with atomic.new_file(path) as file:
        file.write(_STARTER)
    path.chmod(0o644)
    return Reply({"created": True, "path": path}, [f"Wrote {path}"])
