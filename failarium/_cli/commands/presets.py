import shlex
from collections.abc import Iterator
from pathlib import Path

import click

import failarium as fa
from failarium._cli import options, terminal
from failarium._cli.reply import Reply


@click.command("presets")
@click.argument("folder", type=options.PATH, default=".", metavar="[DIR]")
def command(folder: Path) -> Reply:
    """Show the programs that capture recognises, and what it does for each."""
    found = list(fa.presets(folder).values())
    return Reply({"presets": found}, [line for preset in found for line in _text(preset)])


def _text(preset: fa.Preset) -> Iterator[str]:
    yield f"{preset.name}  {preset.description}".rstrip()
    yield from terminal.fields(
        {
            "for": ", ".join([*preset.programs, *(f"python -m {m}" for m in preset.modules)]),
            "selects": ", ".join(preset.env),
            "sets": "\n".join(f"{name}={value}" for name, value in preset.set.items()),
            "redirects": "\n".join(f"{name} [{url}]" for name, url in preset.base_urls.items()),
            "adds": shlex.join(preset.arguments),
            **{f"after {word}": shlex.join(added) for word, added in preset.subcommands.items()},
            "ignores": "\n".join(preset.ignore),
        }
    )
