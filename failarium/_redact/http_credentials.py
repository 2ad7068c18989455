"""Where HTTP keeps credentials: in certain headers, cookies, parameters and fields of a body."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus

from failarium._model.tape import Headers, Request, Response
from failarium._redact import names
from failarium._util.regex import compile_regex


class NamedValue(NamedTuple):
    """A value in a place where credentials go."""

    name: str
    value: str
    secret: bool = True
    """False for a cookie or a `key` parameter that reads as an ordinary value."""


Replacer = Callable[[NamedValue], str]
"""Gives what to write instead of the value, which may be the value."""

_ALSO_SECRET = re.compile(r"(?:^|_)(?:auth|signature|sig|jwt|assertion|verifier)$|request_?token$")
_SESSION_COOKIE = re.compile(r"sess|sid$|auth|login|remember|csrf|xsrf|(?:^|_)pin$")
_SHORTEST_CODE = 20
"""A `code` this long is OAuth's or an Azure function's. A shorter one is a product's, say."""
_URL_HEADERS = ("location", "content-location", "referer", "link")
_PARAMETER = re.compile(r"(?:^|(?<=[?&]))([^=&?#/]+)=([^&#>]+)")
_COOKIE = re.compile(r'([^=;\s]+)=("?)([^;"]+)')
_USER = re.compile(r"(?<=://)[^/?#@]+(?=@)")

# Bodies are large, so the pattern itself passes over the fields whose names are of no interest.
_NAME = r"([\w.\[\]-]{0,40}(?i:pass\w{0,6}|pwd?|token|secret|credentials?|key|jwt)\]?)"
_FIELD = (
    rf'"{_NAME}"\s*:\s*"((?:[^"\\]|\\.){{4,}})"'  # JSON
    rf'|\\"{_NAME}\\" ?: ?\\"([^"\\\s]{{8,}})\\"'  # JSON in a JSON string, such as a tool's result
    rf'|; name="{_NAME}"\r\n\r\n([^\r\n]{{4,}})\r\n--'  # a multipart form
    rf"|<(?:\w+:)?{_NAME}>([^<\s]{{4,}})</"  # XML
)
_JSON_VALUE, _QUOTED_JSON_VALUE = 2, 4
"""The numbers of two groups in that pattern."""


def in_message(message: Request | Response) -> list[NamedValue]:
    """All the values that a request or a response has in places where credentials go."""
    found = []

    def collect(named: NamedValue) -> str:
        found.append(named)
        return named.value

    body, sent = message.body, isinstance(message, Request)
    in_headers(message.headers, collect)
    if isinstance(message, Request):
        in_url(message.url, collect)
    if is_form(message):
        in_form(body.decode("latin-1"), collect)
    return found + [named for _, _, named in in_fields(body, sent=sent)]


def is_form(message: Request | Response) -> bool:
    return "urlencoded" in (message.header("content-type") or "")


def in_headers(headers: Headers, replace: Replacer) -> Headers:
    """`headers` with each credential replaced, and all around it, a cookie's expiry say, kept."""
    return tuple((name, _in_header(name.lower(), value, replace)) for name, value in headers)


def in_url(url: str, replace: Replacer) -> str:
    url = _USER.sub(lambda found: replace(NamedValue("userinfo", found[0])), url, count=1)
    return in_form(url, replace) if "?" in url else url


def in_form(form: str, replace: Replacer) -> str:
    def parameter(found: re.Match[str]) -> str:
        name, value = found[1], unquote_plus(found[2])
        is_code = name == "code" and len(value) >= _SHORTEST_CODE and not names.is_readable(value)
        secret = is_code or _is_secret(unquote(name), value)
        if not (secret or (name == "key" and len(value) >= names.SHORTEST_KEY)):
            return found[0]
        new = replace(NamedValue(_plain(name), value, secret))
        return found[0] if new == value else f"{name}={new}"

    return _PARAMETER.sub(parameter, form)


def in_fields(body: bytes, *, sent: bool) -> Iterator[tuple[int, int, NamedValue]]:
    """Where each credential in a JSON, XML or multipart body begins and ends.

    Args:
        sent: Whether the body is a request's. In a response, words after "password" are more often
            a label or an error message than a password.
    """
    for match in compile_regex(_FIELD).finditer(body):
        group = match.lastindex
        name, value = match[group - 1].decode(), match[group].decode(errors="replace")
        if group == _JSON_VALUE:
            with suppress(ValueError):
                value = json.loads(f'"{value}"').encode().decode()  # Half a surrogate pair fails.
        if _is_secret_field(name, value, words_count=sent and group != _QUOTED_JSON_VALUE):
            yield match.start(group), match.end(group), NamedValue(_plain(name), value)


def _is_secret_field(name: str, value: str, *, words_count: bool) -> bool:
    # Bodies are full of keys and signatures that are none of the user's, so the name must be sure.
    named = names.looks_secret(name) or names.names_password(name, value) or name == "jwt"
    if not named or names.names_something_else(name) or names.is_reference(value):
        return False
    if "pass" in name.lower() or "pw" in name.lower():
        return words_count or not (" " in value or names.is_words(value))
    if name.lower() == "token":  # A model's log probabilities call each piece of text a token.
        return len(value) >= names.SHORTEST_KEY and not names.is_readable(value)
    is_option = names.is_words(value) and len(value) < names.SHORTEST_KEY  # such as "same-origin"
    return len(value) >= names.SHORTEST_PASSWORD and " " not in value and not is_option


def _in_header(name: str, value: str, replace: Replacer) -> str:
    if name in ("cookie", "set-cookie"):
        return _COOKIE.sub(
            lambda found: f"{found[1]}={found[2]}{replace(_cookie(found[1], found[3]))}",
            value,
            count=name == "set-cookie",  # The rest of that header are the cookie's attributes.
        )
    if name in _URL_HEADERS:
        return in_url(value, replace)
    if name.endswith("authorization") and value:
        scheme, space, rest = value.partition(" ")
        lead = scheme + space if rest else ""
        return lead + replace(NamedValue(name, rest or value))
    secret = value not in ("", "true", "false") and _is_secret(name, value)
    return replace(NamedValue(_plain(name), value)) if secret else value


def _cookie(name: str, value: str) -> NamedValue:
    by_name = _SESSION_COOKIE.search(names.snake_case(name)) or _is_secret(name, value)
    return NamedValue(_plain(name), value, bool(by_name) or not names.is_readable(unquote(value)))


def _is_secret(name: str, value: str) -> bool:
    if _ALSO_SECRET.search(names.snake_case(name)):
        return True
    return names.holds_secret(name, value) and not names.names_something_else(name)


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "-", name)
