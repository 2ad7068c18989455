"""Under GitHub Actions: a failure as an annotation and a job summary, and a log that obeys no one.

The runner takes orders from the lines that a step prints, and a case's output is anyone's text.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import click

# The runner obeys a line that begins with "::", and one that has "##[" anywhere. It trims white
# space first, and its comparison may pass over invisible characters.
_UNSEEN = r"[^!-~\n]*"
_ORDER = re.compile(rf"^({_UNSEEN})(:)(?={_UNSEEN}:)|(#)(?={_UNSEEN}#{_UNSEEN}\[)", re.MULTILINE)

_ANNOTATION_CHARACTERS = 4000
_SUMMARY_CHARACTERS = 16_000
_STEP_SUMMARY_BYTES = 1 << 20
"""GitHub drops the whole of a step's summary once it is past this."""


def _active() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def inert(text: str) -> str:
    """`text` with no workflow command in it. The escape is JSON's, so JSON keeps its meaning."""
    if not _active():
        return text
    return _ORDER.sub(lambda found: f"{found[1] or ''}\\u{ord(found[2] or found[3]):04x}", text)


def report(title: str, lines: Iterable[str], arguments: Iterable[str]) -> None:
    """Show a failure on the run's page, at the first of `arguments` that is a repository's file.

    The annotation goes to standard error, which leaves standard output to the result.
    """
    if not _active():
        return
    text = "\n".join(lines)
    file = next(filter(None, map(_in_repository, arguments)), None)
    properties = f"title={_property(title)}" + (f",file={_property(file)}" if file else "")
    message = _data(inert(_cut(text, _ANNOTATION_CHARACTERS)))
    click.echo(f"::error {properties}::{message}".encode(errors="backslashreplace"), err=True)
    _summarise(title + (f" ({file})" if file else ""), _cut(text, _SUMMARY_CHARACTERS))


def _summarise(heading: str, text: str) -> None:
    heading = " ".join(heading.split())
    span, fence = _backticks(heading, 1), _backticks(text, 3)
    section = f"\n### {span} {heading} {span}\n\n{fence}text\n{text}\n{fence}\n"
    data = section.encode(errors="backslashreplace")
    # The log has it all, so a summary that cannot be written must not change the result.
    with suppress(KeyError, OSError), open(os.environ["GITHUB_STEP_SUMMARY"], "ab") as summary:
        if summary.tell() + len(data) <= _STEP_SUMMARY_BYTES:
            summary.write(data)


def _backticks(text: str, least: int) -> str:
    """A Markdown delimiter that nothing in `text` can close."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _in_repository(argument: str) -> str | None:
    if not os.path.isfile(argument):
        return None
    file, top = Path(argument).resolve(), Path(os.environ.get("GITHUB_WORKSPACE", ".")).resolve()
    return file.relative_to(top).as_posix() if file.is_relative_to(top) else None


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}\n(cut short)"


def _data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
