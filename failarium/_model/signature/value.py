"""The signature: a chain of errors as text that can be compared and stored."""

import re

import attrs

from failarium._model.signature.plain_lines import is_error
from failarium._model.signature.traces import CALLED_FROM, EARLIER, LATER, PrintedError
from failarium._util.public import public

_FOLDERS = re.compile(r"(?:^|(?<=\())[^(\n]*/(?=[^/(]+ in [^\s/]+$)")


@public
@attrs.frozen(kw_only=True)
class Signature:
    """Two runs with equal signatures failed in the same way."""

    exit_code: int | None
    """None for a run that never ended."""
    error: str = ""
    """The outermost exception's type and message, or else the last error line."""
    where: str = ""
    """Its innermost frame's file and function, and for a library's, who called it."""
    statement: str = attrs.field(default="", eq=False)
    """The source line of its innermost frame in the workspace, or else of its innermost frame. It
    changes as the program is edited, so equality ignores it."""
    causes: tuple[str, ...] | None = None
    """The rest of the chain, each with its place, and the root cause last. None for a hang, and
    in a signature that the first release stored."""

    def __str__(self) -> str:
        if self.exit_code is None:
            return "timed out"
        ending = f"exit {self.exit_code}" if self.exit_code >= 0 else f"signal {-self.exit_code}"
        error = self.error.partition("\n")[0]
        headline = (f": {error}" if error else "") + (f" ({self.where})" if self.where else "")
        return ending + headline + root_cause(self.causes or ())


def signature_of(exit_code: int | None, chain: list[PrintedError]) -> Signature:
    """Return the signature of a run that ended with this code and these errors."""
    if exit_code is None:
        return Signature(exit_code=None)
    first = chain[0] if chain else PrintedError("")
    # A retry, or a member of a group, repeats an error as often as the input makes it.
    causes = {str(error): error for error in reversed(chain) if str(error) != str(first)}
    frames = first.own_frames or first.frames
    return Signature(
        exit_code=exit_code,
        error=first.message,
        where=first.where,
        statement=frames[-1].statement if frames else "",
        causes=tuple(error.label + text for text, error in reversed(causes.items())),
    )


def root_cause(causes: tuple[str, ...]) -> str:
    """Return the words that name the root cause at the end of a line, if there is one."""
    line = causes[-1].partition("\n")[0] if causes else ""
    if line.startswith(LATER):  # Mostly a note or a hint, which would only lengthen the line.
        return f"; then {line.removeprefix(LATER)}" if is_error(line) else ""
    if line.startswith(EARLIER):
        return f"; after {line.removeprefix(EARLIER)}"
    return line and f"; caused by {line}"


def exception_only(signature: Signature) -> Signature:
    """Return the part of a signature that is the same in this process and in a child.

    In this process, only the exception is seen, and not what was printed around it. What calls a
    library there is a `with` block in one run, and the function given as `program` in another. And
    its files are wherever the program is installed, so only their names count.
    """

    def place(text: str) -> str:
        return _FOLDERS.sub("", text.partition(CALLED_FROM)[0].removesuffix(")"))

    causes = (cause for cause in signature.causes or () if not cause.startswith((EARLIER, LATER)))
    return attrs.evolve(
        signature, where=place(signature.where), causes=tuple(dict.fromkeys(map(place, causes)))
    )
