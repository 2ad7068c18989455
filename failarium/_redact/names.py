"""Telling a credential from an ordinary value, by its name and by how the value reads.

Some names leave no doubt, such as `PGPASSWORD`. Others, such as `key`, are given to credentials
and to ordinary things alike, so there the value must also look as if a machine made it up.
"""

import re
from functools import lru_cache

SHORTEST = 4
"""A shorter value occurs in ordinary text by chance, so it cannot be told from its surroundings."""
SHORTEST_PASSWORD = 8
"""The least that most services accept."""
SHORTEST_KEY = 12
"""Generated keys are at least this long. What people type instead, such as "ollama", is not."""

# These match names in snake_case.
_SURE = re.compile(
    r"(?:password|passwd|passphrase|token|secret|credentials?"
    r"|(?:api|access|private|secret|signing|encryption|auth|subscription)_?key)$"
)
_ABBREVIATED = re.compile(r"(?:(?:^|_|db|ssh|pg)pass|(?:^|_)(?:pwd|pw|passcode|creds))$")
_DOUBTFUL = re.compile(r"key$|(?:^|_)(?:key|auth|pat|token|secret|password)(?:_|$)")
_ABOUT_SOMETHING_ELSE = re.compile(
    r"(?:page|paging|pagination|next|continuation|cursor|sync|max|progress|idempoten(?:t|cy)|dedupe?"
    r"|cache|partition|row|sort|object|routing|request|public|socket)_?(?:key|token)"
    r"|_(?:id|url|uri|endpoint|file|path|dir|sock|name|type)$"
)

# A word in any usual casing with a number after it or not, a number, or a code such as "v2".
_READABLE = re.compile(
    r"(?:[A-Z]?[a-z]{1,15}(?:[A-Z][a-z]{2,15})*|[A-Z]{1,15})\d{0,4}|\d{1,10}|\w{1,3}"
    r"|\d\dT\d\d|\d+Z"  # the parts of an ISO 8601 time
)
_UNPRONOUNCEABLE = re.compile(r"[b-df-hj-np-tv-xz]{6}", re.IGNORECASE)
_NO_PASSWORD = re.compile(r"true|false|none|null|.{0,3}|(?:/|<FAILARIUM_).*|.*\s.*", re.IGNORECASE)
_REFERENCE = re.compile(r"\$[{(]|\$[A-Z_]+$|%\(|\{\{|<.*>$|\[\w+\]$|\W+$")
_DEFAULT_PASSWORD = re.compile(
    r"pass(?:word|wd)?|secret|token|admin|root|user|guest|test(?:ing)?|example|dummy|default"
    r"|change_?me|local|postgres|mysql|redis|mongo|true|false|none|null",
    re.IGNORECASE,
)


@lru_cache(maxsize=1024)  # The same few headers come with every request.
def snake_case(name: str) -> str:
    """One spelling for `X-Api-Key`, `xApiKey` and `x[api][key]`."""
    parted = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name)
    return "_".join(re.findall(r"[a-z0-9]+", parted.lower()))


def looks_secret(name: str) -> bool:
    """Whether a name alone says that it holds a credential."""
    return _SURE.search(snake_case(name)) is not None


def names_password(name: str, value: str) -> bool:
    """Whether a name such as `DB_PASS` holds a password, and not a switch, a folder or prose."""
    abbreviated = _ABBREVIATED.search(snake_case(name)) is not None
    return abbreviated and not _NO_PASSWORD.fullmatch(value)


def names_something_else(name: str) -> bool:
    """Whether a name such as `page_token` or `KEY_FILE` only sounds like a credential's."""
    return _ABOUT_SOMETHING_ELSE.search(snake_case(name)) is not None


def holds_secret(name: str, value: str) -> bool:
    """Whether a variable, header or parameter of this name and value is a credential."""
    if looks_secret(name) or names_password(name, value):
        return True
    doubtful = _DOUBTFUL.search(snake_case(name)) and not names_something_else(name)
    return bool(doubtful) and len(value) >= SHORTEST_KEY and not is_readable(value)


def is_reference(value: str) -> bool:
    """Whether a value only stands for a credential, as `${TOKEN}`, `<key>` and `*****` do."""
    return _REFERENCE.match(value) is not None


def is_readable(value: str) -> bool:
    """Whether a value is made of words and numbers, as `America/New_York` and `order-17` are."""
    parts = re.findall(r"[A-Za-z0-9]+", value)
    return all(map(_READABLE.fullmatch, parts)) and not _UNPRONOUNCEABLE.search(value)


def is_words(value: str) -> bool:
    """Whether a value is only words, so that prose or code may well hold it by chance."""
    return re.fullmatch(r"[A-Za-z_ .-]+", value) is not None and is_readable(value)


def is_default_password(value: str) -> bool:
    """Whether a value is a word that local services are set up with, and so guards nothing."""
    return _DEFAULT_PASSWORD.fullmatch(value) is not None
