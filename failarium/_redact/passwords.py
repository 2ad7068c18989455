"""Finding passwords and tokens in text that no protocol explains: settings, code and logs."""

import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

import attrs

from failarium._redact import names
from failarium._redact.personal_data import Detector
from failarium._redact.secrets import PREFIX

if TYPE_CHECKING:
    import kingfisher_sdk

PASSWORD, TOKEN = "password", "token"

_WORD = (
    r"(?i:pass(?:word|wd|phrase)|_pass|pwd|secret(?:_key_base)?|token"
    r"|(?:api|access|account|auth|private|secret)[_-]?key)"
)
_VALUE = r"""([^\s"'\\$<{(%][^\s"'\\]{5,999})"""
_QUOTED = rf"""["']{_VALUE}["']"""
_LINE_START = r"^\x{FEFF}?[ \t]*(?:export |- )?"
_SETTING = rf"{_LINE_START}[\w./:@-]*{_WORD}"


def _is_literal(value: str) -> bool:
    """Whether this is a value, and not our placeholder or one of the user's."""
    return PREFIX not in value and not names.is_reference(value)


def _is_no_code(value: str) -> bool:
    """An expression, a type or a variable's name in source code is not a password."""
    code = r"[(\[]|,$|^[a-z_]+\.[a-z_.]+$|^[A-Z]+(?:_[A-Z]+)+$"
    return _is_literal(value) and not re.search(code, value)


def _in_files(files: str, pattern: str) -> Detector:
    return Detector(PASSWORD, f"(?im){pattern}", None, _is_literal, rf"(?:^|/)(?:{files})$")


WHOLE_VALUE = Detector(PASSWORD, "(?s).{4,}", plausible=_is_literal)
"""For a variable that is named like a credential."""

IN_CONNECTION_STRINGS = Detector(
    PASSWORD,
    r"""://[^\s/:@"']{0,64}:([^\s/"'$<{]{4,199})@"""  # a URL
    # ADO.NET, ODBC, JDBC and libpq. Another setting before or after tells these from code.
    r"(?i)|(?:=[^;\n]*; ?|[?&]|\b(?:host|user|dbname|port)=[\w.-]+ )"
    r"(?:password|pwd|accountkey|sharedaccesskey)="
    r"""(?:\{([^}\n]{4,})\}|'([^'\n]{4,})'|([^\s;&"'\\{]{4,}))"""
    r"""|\b(?:password|pwd)=([^\s;&"'\\{]{4,})(?:; ?\w[\w ]*=| (?:host|user|dbname|port)=)""",
    plausible=_is_literal,
)

# In a file that exists to hold credentials, even a plain word after "password" is one.
IN_CREDENTIAL_FILES = (
    _in_files(
        r"\.aws/(?:credentials|config)|\.(?:pypirc|npmrc|yarnrc(?:\.yml)?|boto|s3cfg|my\.cnf"
        r"|databrickscfg|terraformrc|pg_service\.conf|dockercfg)|\.cargo/credentials(?:\.toml)?"
        r"|\.gem/credentials|\.docker/config\.json|\.kube/config|kubeconfig|gh/hosts\.yml"
        r"|rclone\.conf|credentials\.tfrc\.json|\.gradle/gradle\.properties",
        rf"""(?:{_WORD}|(?:^|[\s"':])(?:_?auth|pass|npmAuthIdent|client-key-data))"""
        r"""["']?[ \t]*[:=][ \t]*"""
        r"""(?:"([^"\r\n]{4,})"|'([^'\r\n]{4,})'|([^\s"'{\[][^\r\n]{2,}\S))""",
    ),
    _in_files(r"[._]netrc|\.authinfo", r'\b(?:password|account)\s+(?:"([^"\n]{4,})"|(\S{4,}))'),
    _in_files(r"\.pgpass|pgpass\.conf", r"^[^#\n](?:(?:[^:\\\n]|\\.)*:){4}([^\r\n]{4,})"),
    _in_files(r"\.htpasswd", r"^[^#:\n]+:(\S{4,})"),
    _in_files(r"\.vault-token|huggingface/token|config/master\.key", r"([\w.-]{8,})"),
    _in_files(r"[\w.-]*(?:password|secret|token|api_?key)\.txt", r"\A(\S{8,})\s*\z"),
    attrs.evolve(IN_CONNECTION_STRINGS, files=r"(?:^|/)(?:\.git-credentials|pip\.conf)$"),
)


@attrs.frozen
class _ScannerDetector(Detector):
    """Finds the tokens of some hundreds of services, by the rules of the scanner Kingfisher.

    Its rules take half a second to load and change with each version. So they check what leaves
    the machine, and have no part in a run. Its checks against live services are never called.
    """

    def find(self, data: bytes, start: int) -> Iterator[tuple[int, int, str]]:
        text = data[start:]
        found = {
            finding.secret: finding.to_dict()["location"]
            for finding in (_scanner().scan(text) if len(text) >= names.SHORTEST_KEY else ())
            if finding.visible and _is_token(finding.secret)
        }
        spans = ((at["start_offset"], at["end_offset"], value) for value, at in found.items())
        for begin, end, value in sorted(spans):
            yield start + begin, start + end, value


def _is_token(value: str) -> bool:
    """The scanner also reports whole documents and URLs, of which only the password should go."""
    whole = value.startswith("{") or any(IN_CONNECTION_STRINGS.find(value.encode(), 0))
    return _is_literal(value) and not whole


@cache
def _scanner() -> "kingfisher_sdk.Scanner":
    import kingfisher_sdk

    return kingfisher_sdk.Scanner()


PASSWORDS = (
    *IN_CREDENTIAL_FILES,
    IN_CONNECTION_STRINGS,
    Detector(
        PASSWORD,
        rf"""{_WORD}\\?["']?[ \t]*(?:[:=]|=>)[ \t]*\\?["']{_VALUE}\\?["']"""
        rf"|(?m:{_SETTING}(?:=|: +){_VALUE}[ \t]*\r?$)|{_WORD}>([^\s<${{]{{6,999}})</",
        plausible=lambda value: _is_no_code(value) and not value.startswith(("/", "~/")),
    ),
    # In these the name stands further off, so the value must not be words.
    Detector(
        PASSWORD,
        rf"""{_WORD}(?:["']\]|: ?[\w|\[\] .]{{1,30}}) ?= ?{_QUOTED}"""  # by key, or with a type
        rf"""|{_WORD}["'],\s*(?:default=)?{_QUOTED}"""  # a default, or the next word of a command
        rf"""|{_WORD}["']?\s+value(?:=|: *)["']?{_VALUE}"""  # Kubernetes, and XML
        rf"""|(?:{_WORD}|SecretStr)\(\s*{_QUOTED}"""
        rf"""|(?i:auth)=?\(\s*["'][^"'\n]*["'],\s*{_QUOTED}"""
        rf"|\bmysql\w* [^\n]*? -p{_VALUE}",
        plausible=lambda value: _is_no_code(value) and not names.is_readable(value),
    ),
    # These are also how code and prose read, so the value must not be words.
    Detector(
        PASSWORD,
        rf"(?m:{_SETTING}[ \t]+=[ \t]*{_VALUE}[ \t]*\r?$)|\blogin\s+\S+\s+password\s+{_VALUE}"
        rf"|--[\w-]*{_WORD}[ =]{_VALUE}|\b(?:Bearer|Basic) ([\w.~+/=-]{{12,}})"
        rf"""|(?m:{_LINE_START}[A-Z_]+_(?:KEY|AUTH|PAT)=["']?{_VALUE})"""
        r'|"auth": ?"([\w+/=]{12,})"',  # Docker's
        plausible=lambda value: _is_no_code(value) and not names.is_readable(value),
    ),
    _ScannerDetector(TOKEN, ""),
)
