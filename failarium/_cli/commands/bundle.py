from pathlib import Path

import click

import failarium as fa
from failarium._cases.summaries import bundled
from failarium._cli import options, passphrase, terminal
from failarium._cli.reply import Reply
from failarium._util import atomic


@click.group("bundle")
def command() -> None:
    """Encrypt and decrypt cases and folders.

    The passphrase comes from FAILARIUM_PASSPHRASE, from the variable that --passphrase-env
    names, or from a prompt. InfernoSIM reads and writes the same format.
    """


@command.command(params=[*options.OUT_FILE, passphrase.OPTION])
@click.argument("source", type=options.PATH)
def seal(source: Path, out: Path, force: bool) -> Reply:
    """Encrypt a case or a folder into one file."""
    atomic.check_file(out, force=force)
    fa.bundle.seal(source, out, passphrase.current().to_seal(out), force=force)
    data = bundled(source, out)
    return Reply(data, [f"Sealed {source} into {out} ({terminal.size(data['output_bytes'])})"])


@command.command("open", params=[passphrase.OPTION])
@click.argument("path", type=options.PATH, metavar="FILE")
@click.option(
    "--out", type=options.PATH, required=True, metavar="DIR", help="An empty or new folder."
)
def open_(path: Path, out: Path) -> Reply:
    """Decrypt a bundle into a folder."""
    atomic.check_folder(out)
    written = fa.bundle.unseal(path, out, passphrase.current().to_open(path) or "")
    data = {**(opened := bundled(path, out, written)), "path": path.absolute()}
    names = opened["files"]
    count = terminal.count(len(names), "file")
    return Reply(data, [f"Wrote {count} to {out}: {terminal.some(names, 6)}"])
