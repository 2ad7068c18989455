"""Telling what may be a command or code, which is never cut short outside a sandbox.

`rm -rf /srv/app/cache` does far less than `rm -rf /srv`. The program runs whatever a candidate
hands it, so a wrong guess here must err on the side of leaving a value whole.
"""

import re
from typing import Any

from failarium._util import json_tree

_ACTING_NAME = re.compile(
    r"(?:^|[^a-z])(?:argv|bash|cmd|code|command|cwd|delete|dir|directory|exec|execute|file|filename"
    r"|folder|host|kill|patch|path|pid|python|remove|script|shell|sql|terminal|uri|url)s?(?![a-z])"
)
_CODE_MARK = re.compile(r"""[`/\\|&$<>=*{}\[\]~_#]|\w\(|(?:^|\s)--?[a-zA-Z]|\w\.[a-zA-Z]""")
_LABELLED_LINE = re.compile(
    r"^\s*(?:action|command|cmd|run|exec\w*|shell|sql)\b[\w ]*:", re.I | re.M
)
_SAYS_TO_RUN = re.compile(r"\b(?:run|execute|type|enter|sudo)\s", re.IGNORECASE)
_SENTENCE = re.compile(r"\s*(?![A-Z]{2})[^\Wa-z].*[.!?…。！？]\W*", re.DOTALL)
_COMMAND_LINE = re.compile(
    r"```|\$\(|&&| \| |^\s*(?:#!|\$ )|^[a-z][\w.-]*(?: [a-z][\w-]*)? (?:--?[a-zA-Z]|[.~]*/\w)"
    r"|^\s*(?i:delete from|drop table|update \w+ set|insert into)\b",
    re.MULTILINE,
)
_LONGEST_COMMAND = 12
"""More plain words than this on each line are taken for prose, even with no full stop."""


def acts(name: str) -> bool:
    """Whether the name of a tool or an argument suggests a command, code, a file or an address."""
    return bool(_ACTING_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def is_prose(text: str) -> bool:
    """Whether `text` is plainly words for a person. Only such words of a model's may be cut."""
    if any(sign.search(text) for sign in (_CODE_MARK, _LABELLED_LINE, _COMMAND_LINE, _SAYS_TO_RUN)):
        return False
    lines = filter(str.strip, text.splitlines())
    return all(_SENTENCE.fullmatch(line) or len(line.split()) > _LONGEST_COMMAND for line in lines)


def may_act(name: str, value: Any) -> bool:
    """Whether an argument has, anywhere in it, an acting name or a mark of code."""
    return any(
        acts(str(path[-1])) or (isinstance(inner, str) and bool(_CODE_MARK.search(inner)))
        for path, inner in json_tree.walk({name: value})
        if path
    )


def holds_a_command(result: Any) -> bool:
    """Whether a tool's result shows a command. A result is data far more often than an argument."""
    for path, inner in json_tree.walk(result):
        if path[-1:] and str(path[-1]).lower() in ("argv", "cmd", "command", "script", "sql"):
            return True
        if isinstance(inner, str):
            parsed = json_tree.inside(inner)
            if _COMMAND_LINE.search(inner) if parsed is None else holds_a_command(parsed):
                return True
    return False
