"""The variables by which SDKs are told where their providers are."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Self
from urllib.parse import urlsplit

import attrs

from failarium._model.tape import Headers, Request, Tape
from failarium._redact.secrets import PREFIX, PROVIDER_KEYS, placeholder
from failarium._traffic import imported

DEFAULTS = {
    "OPENAI_BASE_URL": "https://api.openai.com/v1",
    "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
    "GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com",
    "OLLAMA_HOST": "http://127.0.0.1:11434",
}
VARIABLES = (*DEFAULTS, "OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT")
"""A recording takes these from the host without being asked to."""

_NAMES_A_BASE = re.compile(r"_(?:BASE_URL|API_BASE)$")
_OWN_HOSTS = {
    "CO_API_KEY": "api.cohere.com",
    "DEEPSEEK_API_KEY": "api.deepseek.com",
    "GROQ_API_KEY": "api.groq.com",
    "MISTRAL_API_KEY": "api.mistral.ai",
    "OPENROUTER_API_KEY": "openrouter.ai",
    "TOGETHER_API_KEY": "api.together.xyz",
    "XAI_API_KEY": "api.x.ai",
}
CLOUD_HOSTS = re.compile(
    r"bedrock[\w.-]*\.amazonaws\.com"
    r"|[\w.-]*aiplatform\.googleapis\.com"
    r"|[\w.-]+\.(?:openai|services\.ai)\.azure\.com"
)
"""The providers that have a host for each region or customer."""
_BEDROCK = r"bedrock-runtime(?:-fips)?\.([a-z]+(?:-[a-z]+)+-\d)\.amazonaws\.com"
_SHARED_CLOUD_HOSTS = re.compile(rf"{_BEDROCK}|(?:[\w-]+-)?aiplatform\.googleapis\.com")
"""Those of them that no customer can own."""

_BEDROCK_HOST = re.compile(f"https://{_BEDROCK}/")
_BEDROCK_PATH = re.compile(r"/model/.+/(?:converse|invoke)[a-z-]*$")
_BEDROCK_KEY = "AWS_BEARER_TOKEN_BEDROCK"
_REGIONS = ("AWS_DEFAULT_REGION", "AWS_REGION")
_ANY_REGION = "us-east-1"


def for_bedrock(tape: Tape, env: Mapping[str, str]) -> dict[str, str]:
    """Variables with which an AWS SDK calls Bedrock on a machine that has no AWS settings.

    The SDK signs each request, and first looks for credentials in files and on the network. With
    placeholders it looks no further, and the tape does not check a signature.

    They are only for a child. In this process they would displace the role or the profile with
    which a service is making real requests at the same time.
    """
    urls = (exchange.request.url for exchange in tape)
    url = next((url for url in urls if _BEDROCK_HOST.match(url) or _BEDROCK_PATH.search(url)), None)
    if url is None:
        return {}
    host = _BEDROCK_HOST.match(url)
    region = host[1] if host else next(filter(None, map(env.get, _REGIONS)), _ANY_REGION)
    keys = {name: placeholder(name) for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    return keys | dict.fromkeys(_REGIONS, region)


def known_urls(tape: Tape) -> list[str]:
    """Where providers are: by default, when `tape` was recorded, and by this machine's settings."""
    named = (base_url(name, value) for name, value in (*tape.base_urls, *os.environ.items()))
    own = (f"https://{host}" for host in _OWN_HOSTS.values())
    return [*DEFAULTS.values(), *own, *filter(None, named)]


def base_url(name: str, value: str) -> str | None:
    """The URL that a variable gives, if it is one from which SDKs build their requests."""
    if name == "OLLAMA_HOST" and value and "://" not in value:
        host, slash, path = value.partition("/")
        value = f"http://{host}{'' if re.search(r':[0-9]+$', host) else ':11434'}{slash}{path}"
    known = name in VARIABLES or _NAMES_A_BASE.search(name)
    return value if known and re.match(r"https?://[^/@?#]+(?:/|$)", value) else None


@attrs.frozen
class TrustedHosts:
    """Where the user's keys may go: to providers, and to the hosts that the user has named."""

    _bases: Mapping[str, str]
    """The user's own base-URL variables, from before any playback lent this process a case's."""
    _named: tuple[str, ...]

    @classmethod
    def here(cls, named: Iterable[str]) -> Self:
        bases = {name: url for name, v in os.environ.items() if (url := base_url(name, v))}
        hosts = (urlsplit(host if "//" in host else f"//{host}").netloc.lower() for host in named)
        return cls(bases, tuple(hosts))

    def aimed(self, tape: Tape, url: str) -> str:
        """`url` at this machine's provider, if it was at the one that the same variable named."""
        # A trace may be of any provider, so it goes only where the user has pointed this variable.
        traced = "OPENAI_BASE_URL", imported.BASE_URL
        for name, value in (*tape.base_urls, *DEFAULTS.items(), traced):
            then, now = base_url(name, value), self._bases.get(name)
            if then and now and url.startswith(then.rstrip("/") + "/"):
                return now.rstrip("/") + url.removeprefix(then.rstrip("/"))
        return url

    def trusts(self, url: str) -> bool:
        scheme, host = urlsplit(url)[:2]
        is_provider = host in _OWN_HOSTS.values() or _SHARED_CLOUD_HOSTS.fullmatch(host)
        return self._gets_any_key(url) or bool(scheme == "https" and is_provider)

    def with_keys(self, url: str, headers: Headers) -> tuple[str, Headers]:
        """A replayed program's request, with the real keys that its host may have."""
        origin = urlsplit(url)[:2]
        keys = {
            placeholder(name): os.environ[name]
            for name in PROVIDER_KEYS
            if name in os.environ
            and (self._gets_any_key(url) or origin == ("https", _OWN_HOSTS.get(name)))
        }
        # A signature that was made with placeholders is of no use, but Bedrock also takes a key.
        if _BEDROCK_HOST.match(url) and os.environ.get(_BEDROCK_KEY):
            others = (header for header in headers if header[0].lower() != "authorization")
            headers = (*others, ("Authorization", f"Bearer {os.environ[_BEDROCK_KEY]}"))
        return _reveal(url, keys), tuple((n, _reveal(v, keys)) for n, v in with_host(headers, url))

    def _gets_any_key(self, url: str) -> bool:
        parts = urlsplit(url)
        origins = [urlsplit(base)[:2] for base in [*DEFAULTS.values(), *self._bases.values()]]
        is_named = parts.netloc.lower() in self._named or parts.hostname in self._named
        return is_named or parts[:2] in origins


def with_key_placeholder(request: Request) -> Request:
    """A stored request, ready for its key. One from a trace or a file may have had none."""
    names = (name for name in PROVIDER_KEYS if placeholder(name) in repr(request.headers))
    if next(names, None) or PREFIX in request.url:
        return request
    parts = urlsplit(request.url)
    own = {host: name for name, host in _OWN_HOSTS.items()}.get(parts.netloc, "OPENAI_API_KEY")
    added = {"authorization": f"Bearer {placeholder(own)}"}
    if parts.path.endswith("/messages"):
        version = request.header("anthropic-version") or "2023-06-01"
        added = {"x-api-key": placeholder("ANTHROPIC_API_KEY"), "anthropic-version": version}
    elif parts.path.lower().endswith("generatecontent"):
        added = {"x-goog-api-key": placeholder("GEMINI_API_KEY")}
    others = [(name, value) for name, value in request.headers if name.lower() not in added]
    return attrs.evolve(request, headers=[*others, *added.items()])


def with_host(headers: Headers, url: str) -> Headers:
    return (("Host", urlsplit(url).netloc), *(h for h in headers if h[0].lower() != "host"))


def _reveal(text: str, keys: Mapping[str, str]) -> str:
    return re.sub(re.escape(PREFIX) + r"\w+", lambda found: keys.get(found[0], found[0]), text)
