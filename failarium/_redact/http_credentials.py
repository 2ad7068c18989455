"""Where HTTP keeps credentials: in certain headers, in cookies and in certain parameters."""

import re
from collections.abc import Callable
from urllib.parse import unquote_plus

from failarium._model.tape import Headers
from failarium._redact.secrets import SHORTEST_LEARNED, looks_secret

Replacer = Callable[[str, str], str]
"""Given the name and the value of a credential, what to write instead of the value."""

_ALSO_SECRET = re.compile(r"(?:^|_)(?:auth|signature|sig|subscription_key|jwt)$|.(?:token|secret)$")
_NOT_SECRET = re.compile(r"page|next|continuation|cursor|sync|max|progress|idempoten")
_URL_HEADERS = ("location", "content-location", "referer", "link")
_PARAMETER = re.compile(r"(?:^|(?<=[?&]))([^=&?#/]+)=([^&#>]+)")
_COOKIE = re.compile(r'([^=;\s]+)=("?)([^;"]+)')
_USER = re.compile(r"(?<=://)[^/?#@]+(?=@)")


def in_headers(headers: Headers, replace: Replacer) -> Headers:
    """`headers` with each credential replaced, and all around it, a cookie's expiry say, kept."""
    return tuple((name, _in_header(name.lower(), value, replace)) for name, value in headers)


def in_url(url: str, replace: Replacer) -> str:
    url = _USER.sub(lambda found: replace("userinfo", found[0]), url, count=1)
    return in_form(url, replace) if "?" in url else url


def in_form(form: str, replace: Replacer) -> str:
    def parameter(found: re.Match[str]) -> str:
        name, value = found[1], unquote_plus(found[2])
        # Google's API key is called "key", and so is the subject of many a lookup.
        if _names_secret(name) or (name == "key" and len(value) >= SHORTEST_LEARNED):
            new = replace(_plain(name), value)
            return found[0] if new == value else f"{name}={new}"
        return found[0]

    return _PARAMETER.sub(parameter, form)


def _in_header(name: str, value: str, replace: Replacer) -> str:
    if name in ("cookie", "set-cookie"):
        return _COOKIE.sub(
            lambda found: f"{found[1]}={found[2]}{replace(_plain(found[1]), found[3])}",
            value,
            count=name == "set-cookie",  # The rest of that header are the cookie's attributes.
        )
    if name in _URL_HEADERS:
        return in_url(value, replace)
    if name.endswith("authorization"):
        scheme, space, rest = value.partition(" ")
        return scheme + space + replace(name, rest) if rest else value and replace(name, value)
    return replace(_plain(name), value) if value and _names_secret(name) else value


def _names_secret(name: str) -> bool:
    name = name.lower().replace("-", "_")
    return bool(looks_secret(name) or _ALSO_SECRET.search(name)) and not _NOT_SECRET.search(name)


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "-", name)
