"""Finding the brackets, quotes and tags of a text, with no grammar.

All of it is guesswork, and may be: a wrong guess only makes a candidate that the predicate refuses.
One scan goes from left to right, and keeps a stack of what is open. A string or a tag is matched
whole, and its inside is scanned apart, so that a stray bracket in it pairs with nothing outside.
"""

import re

import attrs

from failarium._util.public import public_in_sdk

__all__ = ["Pair", "find_pairs"]

_BRACKET = r"(?P<opening>[(\[{]) | (?P<closing>[)\]}])"

# The bounds keep the scan linear where a quote or a tag is never closed.
_IN_TEXT = re.compile(
    r"""
      \\[^<]
    | (?P<long>\"\"\"|'''|```)[\s\S]{0,20000}?(?P=long)
    | (?P<double>")(?:[^"\\\n]|\\.){0,2000}+"
    | (?<![^,\n])(?P<field>")[^"]{1,2000}+"(?=[,\r\n]|\Z)
    | (?:(?<!\w)|(?<=\b[bfr]))(?P<single>')(?:[^'\\\n]|\\.){0,2000}+'(?!\w)
    | <(?P<tag>[A-Za-z][\w:.-]*+)(?P<attributes>(?:="[^"]*+"|='[^']*+'|[^<>]){0,2000}+)>
    | </(?P<untag>[\w:.-]++)\s*+>
    |
    """
    + _BRACKET,
    re.VERBOSE,
)

# In markup a backslash escapes nothing, so a value may end in one.
_IN_A_TAG = re.compile(
    r"""(?P<double>")[^"]*+" | (?<==)(?P<single>')[^']*+' |""" + _BRACKET, re.VERBOSE
)

_PLAIN_ATTRIBUTES = re.compile(r"""(?:\s++[\w:.-]++(?:=(?:"[^"]*+"|'[^']*+'|\w++))?)*+\s*+/?""")
_CLOSING_TAG = re.compile(r"</([\w:.-]++)\s*+>")
_ANY_TAG = re.compile(r"</?[A-Za-z]")
_OPENING = {")": "(", "]": "[", "}": "{"}

_STRAYS = 64
"""A closing mark looks past this many unclosed ones for its partner. It bounds the scan's time."""


@public_in_sdk
@attrs.frozen
class Pair:
    """Brackets, quotes or tags: `text[start:end]`, around `text[inner_start:inner_end]`.

    A tag that is never closed, such as `<br>` or `<a/>`, has an empty inside at its end.
    """

    start: int
    inner_start: int
    inner_end: int
    end: int
    mark: str
    """The opening bracket or quote, or "<" for a tag."""

    @property
    def quoted(self) -> bool:
        """Whether the pair is a string."""
        return self.mark not in "([{<"


def find_pairs(text: str) -> list[Pair]:
    """Return the brackets, quotes and tags of `text` that match, in the order in which they open.

    Two pairs are apart, or one lies within the other. A mark with no partner is passed over.
    """
    finder = _PairFinder(text)
    finder.scan(_IN_TEXT, 0, len(text))
    return sorted(finder.pairs, key=lambda pair: pair.start)


@attrs.frozen
class _Opener:
    name: str
    """A bracket, or the name of a tag."""
    start: int
    end: int

    @property
    def is_tag(self) -> bool:
        return self.name not in "([{"


class _PairFinder:
    def __init__(self, text: str) -> None:
        self.pairs: list[Pair] = []
        self._text = text
        self._closed_tags = set(_CLOSING_TAG.findall(text))

    def scan(self, marks: re.Pattern[str], at: int, stop: int) -> None:
        unclosed: list[_Opener] = []
        while match := marks.search(self._text, at, stop):
            at = match.end()
            match match.lastgroup:
                case "opening":
                    unclosed.append(_Opener(match[0], *match.span()))
                case "closing":
                    self._close(_OPENING[match[0]], match, unclosed)
                case "untag":
                    self._close(match["untag"], match, unclosed)
                case "attributes":
                    at = self._tag(match, unclosed)
                case str(quote):
                    at = self._string(match, match[quote], unclosed)

    def _close(self, name: str, closer: re.Match[str], unclosed: list[_Opener]) -> None:
        for depth in reversed(range(max(len(unclosed) - _STRAYS, 0), len(unclosed))):
            opener = unclosed[depth]
            if opener.name == name:
                del unclosed[depth:]
                mark = self._text[opener.start]
                self.pairs.append(Pair(opener.start, opener.end, *closer.span(), mark))
                return
            if opener.is_tag and closer.lastgroup == "closing":
                return  # A bracket in an element's text closes nothing outside the element.

    def _tag(self, match: re.Match[str], unclosed: list[_Opener]) -> int:
        """Take note of a tag, and return where the scan goes on."""
        start, end = match.span()
        if match["tag"] in self._closed_tags and not match[0].endswith("/>"):
            unclosed.append(_Opener(match["tag"], start, end))
        elif _PLAIN_ATTRIBUTES.fullmatch(match["attributes"]):
            self.pairs.append(Pair(start, end, end, end, "<"))
        else:
            return start + 1  # It is a comparison, as in `a<b && (c>d)`.
        self.scan(_IN_A_TAG, *match.span("attributes"))
        return end

    def _string(self, match: re.Match[str], quote: str, unclosed: list[_Opener]) -> int:
        """Take note of a string, and return where the scan goes on."""
        start, end = match.span()
        if _ANY_TAG.search(match[0]) and any(opener.is_tag for opener in unclosed[-_STRAYS:]):
            return start + 1  # In an element's text, a quote is a character like any other.
        pair = Pair(start, start + len(quote), end - len(quote), end, quote)
        self.pairs.append(pair)
        self.scan(_IN_TEXT, pair.inner_start, pair.inner_end)
        return end
