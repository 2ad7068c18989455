"""What varies by chance, or with the amount of input, and so is no part of a failure."""

import re
from collections.abc import Sequence

ROOT = "<FAILARIUM_CASE_ROOT>"
"""Stands for the workspace's absolute path, in output, arguments and variables."""
TEMP = "<FAILARIUM_TEMP>"
"""Stands for the run's own temporary folder, in output."""
HOME = "<FAILARIUM_HOME>"
"""Stands for an empty folder of the run's own, where a variable has a program keep its state."""

_Mask = tuple[re.Pattern[str], str]


def _compiled(rules: list[tuple[str, str]]) -> list[_Mask]:
    return [(re.compile(pattern, re.IGNORECASE), stand_in) for pattern, stand_in in rules]


RELEASED_MASKS = _compiled(
    [
        (rf"(?:{TEMP}|(?<![\w>])(?:/private)?/(?:tmp|var/tmp|var/folders))/[^\s'\":]*", "<temp>"),
        (r"\. Did you (?:mean:|forget to import) '.*", ""),  # Each Python has its own guesses.
        (r"\b0x[0-9a-f]{6,}\b", "<address>"),
        (r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "<uuid>"),
        (r"(?:\d{4}-\d\d-\d\d[T ]|\b)\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?", "<time>"),
        (r"\b1\d{9}(?:\.\d+|\d{3}(?:\d{6})?)?\b", "<time>"),
        (r"\b\d+(?:\.\d+)? ?(?:[mµn]?s|sec|seconds?)\b", "<duration>"),
        (r"\b(localhost|127\.0\.0\.1|\[::1\]):\d+", r"\1:<port>"),
        # A position in the input moves whenever something before it is removed.
        (
            r"\b(lines?|col|column|char|pos|position|offset|index|row|record|item|entry|pid)"
            r"([ =:#]{1,2})\d+(?:-\d+)?",
            r"\1\2<n>",
        ),
        (r"(?<=\[)\d+(?=\])|(?<=[a-z_]\.)\d+\b|(?<![\w.])\d+(?=\.[a-z_])", "<n>"),
        (r"(\.[a-z]\w{0,4})(?::\d+){1,2}\b", r"\1:<n>"),
    ]
)
"""Stored signatures were made with these, so a new mask goes into the list below."""

_MASKS = [
    *_compiled(
        [
            (r"(?<=['\" ])[^\s'\"]*/bin/(python|node)[\d.]*\b", r"\1"),  # in a child's command line
        ]
    ),
    *RELEASED_MASKS,
    *_compiled(
        [
            # Providers and frameworks number what they make, or give it a new id in each run.
            (
                r"\b(call|toolu|msg|resp|req|run|rs|fc|chatcmpl|trace|span)([_-])(?=[a-z_]*\d|[a-z]{20})\w+",
                r"\1\2<id>",
            ),
            (r"\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{16,}\b", "<id>"),
            (
                r"\b(turn|step|attempt|iteration|task|thread|process|worker)([ =:#-]{1,2})\d+",
                r"\1\2<n>",
            ),
            (r"(?<=_tokens=)\d+", "<n>"),
            (r"\b\d+ (validation error|sub-exception)s?\b", r"<n> \1s"),
            (
                r"(?<=input_value=)[\[{].*(?=, input_type=)",
                "<input>",
            ),  # Pydantic quotes the record.
            (r"(?<=EOFError): EOF when reading a line", ""),  # A terminal's end has no message.
            (r"(?<=recursion depth exceeded) .*", ""),  # Python 3.11 adds what it was doing.
        ]
    ),
]


def mask(text: str, masks: Sequence[_Mask] = _MASKS) -> str:
    """Return `text` with a stand-in for each part that varies."""
    for pattern, stand_in in masks:
        text = pattern.sub(stand_in, text)
    return text
