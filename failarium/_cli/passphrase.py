"""A command's one passphrase: from a variable or a prompt, and never from an argument."""

import os
import sys
from pathlib import Path

import attrs
import click

from failarium._archive.bundle import sealed
from failarium._util.errors import invalid


@attrs.define
class PassphrasePrompt:
    variable: str | None = None
    """What `--passphrase-env` names, if it was given."""
    _value: str | None = attrs.field(default=None, init=False, repr=False)

    def to_open(self, path: Path) -> str | None:
        """The passphrase, if `path` is sealed."""
        return self._get(f"Passphrase for {path}", twice=False) if sealed.is_sealed(path) else None

    def to_seal(self, path: Path) -> str:
        sealed.for_sealing(value := self._get(f"New passphrase for {path}", twice=True))
        return value

    def from_variable(self) -> str:
        return os.environ.get(self.variable or sealed.VARIABLE, "")

    def _get(self, prompt: str, *, twice: bool) -> str:
        self._value = self._value or self.from_variable()
        if self._value:
            return self._value
        if self.variable is not None:
            # Not echoed: whoever gives the passphrase itself here should not find it in a log.
            raise invalid("the variable that --passphrase-env names is empty or not set")
        if not (sys.stdin and sys.stdin.isatty()):
            raise invalid(
                "a passphrase is needed, and there is no terminal to ask at; "
                f"set {sealed.VARIABLE}, or name another variable with --passphrase-env"
            )
        self._value = str(
            click.prompt(prompt, hide_input=True, confirmation_prompt=twice, err=True)
        )
        return self._value


def current() -> PassphrasePrompt:
    """That of the command being run, so that one prompt serves all that it reads and writes."""
    return click.get_current_context().ensure_object(PassphrasePrompt)


OPTION = click.Option(
    ["--passphrase-env"],
    metavar="NAME",
    expose_value=False,
    callback=lambda _, __, name: setattr(current(), "variable", name),
    help=f"The variable that holds the passphrase of sealed files [{sealed.VARIABLE}].",
)
