"""The variables by which SDKs are told where their providers are."""

import os
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from failarium._model.tape import Headers, Tape
from failarium._redact.secrets import PREFIX, PROVIDER_KEYS, placeholder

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


def for_live_call(tape: Tape, url: str, headers: Headers) -> tuple[str, Headers]:
    """A replayed program's request, aimed at this machine's provider and with its real key.

    A case may be a stranger's, so a key goes only where this machine's own settings, or the
    provider's, would send it.
    """
    here = {name: base_url(name, os.environ.get(name, "")) for name in VARIABLES}
    for name, value in tape.base_urls:
        then, now = base_url(name, value), here.get(name)
        if then and now and url.startswith(then.rstrip("/") + "/"):
            url = now.rstrip("/") + url.removeprefix(then.rstrip("/"))
            break
    origin = urlsplit(url)[:2]
    trusted = origin in [
        urlsplit(base)[:2] for base in [*DEFAULTS.values(), *here.values()] if base
    ]
    keys = {
        placeholder(name): os.environ[name]
        for name in PROVIDER_KEYS
        if name in os.environ and (trusted or origin == ("https", _OWN_HOSTS.get(name)))
    }
    return _reveal(url, keys), tuple((n, _reveal(v, keys)) for n, v in with_host(headers, url))


def with_host(headers: Headers, url: str) -> Headers:
    return (("Host", urlsplit(url).netloc), *(h for h in headers if h[0].lower() != "host"))


def _reveal(text: str, keys: Mapping[str, str]) -> str:
    return re.sub(re.escape(PREFIX) + r"\w+", lambda found: keys.get(found[0], found[0]), text)
