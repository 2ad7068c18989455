"""What personal data looks like, and stand-ins of the same shape.

A stand-in must pass for the real thing, or the program would fail on it in a new way.
"""

import ipaddress
import json
import re
from collections.abc import Callable, Iterator
from urllib.parse import unquote

import attrs

from failarium._redact.secrets import PREFIX
from failarium._util.regex import compile_regex

_NOWHERE = "example.invalid"
# In a JSON string or a URL, what comes before a word may end in the letter or digit of an escape.
_START = r"(?:\\[nrt]|%[0-9A-F]{2}|\b)"
_LETTER = r"(?:[A-Za-z0-9]|[À-ÖØ-öø-ÿ]|\\u00[c-f][0-9a-f])"


@attrs.frozen
class Detector:
    kind: str
    pattern: str
    """In RE2. The value is the last group that took part, or else the whole match."""
    stand_in: Callable[[str, int], str] | None = None
    """Makes the nth stand-in. With none, the value is a secret, and is replaced as secrets are."""
    plausible: Callable[[str], bool] = bool
    files: str = ""
    """A pattern for the paths of the only files that it applies to, if not to all of a case."""

    def applies_to(self, path: str) -> bool:
        return re.search(self.files, path) is not None

    def find(self, data: bytes, start: int) -> Iterator[tuple[int, int, str]]:
        for match in compile_regex(self.pattern).finditer(data, start):
            begin, end = match.span(match.lastindex or 0)
            if self.plausible(value := data[begin:end].decode(errors="surrogateescape")):
                yield begin, end, value


def canonical(value: str) -> str:
    """One spelling for a value, whether it stood in plain text, in JSON or in a URL."""
    return unquote(re.sub(r"\\u00\w\w", lambda escape: json.loads(f'"{escape[0]}"'), value))


def _digits(value: str) -> list[int]:
    return [int(character) for character in value if character.isdigit()]


def _luhn(value: str) -> bool:
    digits = _digits(value)[::-1]
    return (sum(digits[::2]) + sum(sum(divmod(2 * d, 10)) for d in digits[1::2])) % 10 == 0


def _is_iban(value: str) -> bool:
    text = value.replace(" ", "")
    return int("".join(str(int(character, 36)) for character in text[4:] + text[:4])) % 97 == 1


def _is_email(value: str) -> bool:
    other = _NOWHERE in value or value.startswith("git@") or re.search(r"@\dx\.\w+$", value)
    return not other and PREFIX not in value  # as in "user:PASSWORD@host", once that is redacted


def _is_public(value: str) -> bool:
    try:
        return ipaddress.IPv4Address(value).is_global
    except ValueError:
        return False


def _renumbered(value: str, number: int) -> str:
    """`value` with its layout and first digit kept, and `number` written in the other digits."""
    first, *rest = _digits(value)
    digits = iter(f"{first}{number:0{len(rest)}}")
    return re.sub(r"\d", lambda _: next(digits), value)


def _card(value: str, number: int) -> str:
    return next(filter(_luhn, (_renumbered(value, 10 * number + check) for check in range(10))))


def _iban(value: str, number: int) -> str:
    account = _renumbered("0" + re.sub(r"\w", "0", value[4:]), number)[1:]
    return next(filter(_is_iban, (f"{value[:2]}{check:02}{account}" for check in range(2, 99))))


def _email(value: str, number: int) -> str:
    return f"person{number}{'@' if '@' in value else '%40'}{_NOWHERE}"


PERSONAL_DATA = (
    Detector(
        "email",
        rf"(?:\\[nrt]|%[0-9A-F]{{2}})?({_LETTER}(?:{_LETTER}|[._+-]|%2B)*(?:@|%40)"
        r"(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,})",
        _email,
        _is_email,
    ),
    Detector(
        "phone",
        rf"(\+[1-9](?:[ .()-]{{0,2}}\d){{9,14}})\b|(\(\d{{3}}\) ?\d{{3}}[ .-]\d{{4}})\b"
        rf"|{_START}(\d{{3}}[.-]\d{{3}}[.-]\d{{4}})\b",
        _renumbered,
        lambda value: value.count(".") != 1,  # which is a signed number
    ),
    Detector(
        "card",
        rf"\.\d{{15,}}|{_START}((?:4\d{{3}}|5[1-5]\d\d|3[47]\d\d|6011)(?:[ -]?\d){{11,12}})\b",
        _card,
        lambda value: value[0] != "." and _luhn(value),  # as a tenth of all long fractions would
    ),
    Detector(
        "iban",
        rf"{_START}([A-Z]{{2}}\d\d(?: ?[A-Z0-9]{{4}}){{3,7}}(?: ?\d{{1,3}})?)\b",
        _iban,
        _is_iban,
    ),
    Detector("ssn", rf"{_START}(\d{{3}}-\d\d-\d{{4}})\b", _renumbered),
    Detector(
        "ip-address",
        rf"{_START}(\d{{1,3}}(?:\.\d{{1,3}}){{3}})\b",
        lambda _, number: str(ipaddress.IPv4Address("198.18.0.0") + number),  # reserved for tests
        _is_public,
    ),
    Detector(
        "user-name",
        r"""(?:^|[\s"'=:(]|\\n)/(?:home|Users)/([\w.-]+)""",
        lambda _, number: f"user{number}",
    ),
)
