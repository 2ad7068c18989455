"""Live mode: which of a replay's requests may leave the machine, how many, and in what form.

Only a model is asked, or a tool that the user has named as safe. A case may be a stranger's, so it
has no say in where a request goes: the user's key is sent to providers and to the user's own hosts.
"""

import threading
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Self
from urllib.parse import urlsplit

import attrs

from failarium._model.tape import Exchange, Request, Response, Tape
from failarium._traffic import imported
from failarium._traffic.interpret import Interpreter
from failarium._traffic.location import STDIO
from failarium._traffic.recorder import without
from failarium._util import validators
from failarium._util.errors import invalid
from failarium._util.wording import count, some
from failarium._wire import providers
from failarium.sdk._adapter import Meaning
from failarium.sdk._conversation import Conversation, ConversationReader, ConversationWriter

_NAME_IT = "name it with --safe-tool (safe_tools=)"
_OF_THE_BODY = frozenset(("content-length", "content-encoding", "transfer-encoding"))


class Budget:
    """The model calls that one operation may make, and has made. Any thread may draw on it."""

    def __init__(self, most: int) -> None:
        validators.check_count("live", most)
        self.most, self.calls, self.tokens = most, 0, 0
        self.ran_out = False
        self._lock = threading.Lock()

    def draw(self) -> bool:
        with self._lock:
            if self.calls == self.most:
                self.ran_out = True
                return False
            self.calls += 1
            return True

    def add_tokens(self, tokens: int) -> None:
        with self._lock:
            self.tokens += tokens


@attrs.frozen(kw_only=True, eq=False)
class LiveAccess:
    """The policy of one operation. Copies of it, for single runs, share its budget."""

    budget: Budget
    hosts: providers.TrustedHosts
    safe_tools: tuple[str, ...]
    in_process: bool
    edit: Callable[[Conversation], Conversation] | None = None
    """Changes each request on its way to the model. The tape keeps it as the program sent it."""
    keep: Callable[[Exchange], object] | None = None
    """Is given each answer as soon as it has been paid for."""
    veto: Callable[[], str | None] | None = None
    """Says why a run may ask no more, if it may not."""

    @classmethod
    def of(
        cls, most: int, hosts: Iterable[str], safe_tools: Iterable[str], *, in_process: bool
    ) -> Self:
        safe_tools = validators.items(safe_tools, "safe_tools")
        hosts = validators.items(hosts, "live_hosts")
        if not all(isinstance(name, str) and name for name in (*hosts, *safe_tools)):
            raise invalid("live_hosts and safe_tools are lists of names")
        return cls(
            budget=Budget(most),
            hosts=providers.TrustedHosts.here(hosts),
            safe_tools=safe_tools,
            in_process=in_process,
        )

    def refusal(self, request: Request, tape: Tape, reader: Interpreter) -> str | None:
        """Why a request that the tape lacks may not be sent. If it may, that is counted."""
        key = reader.key(request)
        if key.kind != "model":
            return self._tool_refusal(request, reader)
        url = self.hosts.aimed(tape, request.url)
        if url.startswith(imported.BASE_URL):
            return "a trace names no provider; set OPENAI_BASE_URL to one that has its model"
        # A function of the user's picks its own hosts, unless it was lent one by the case.
        is_own = self.in_process and not any(url.startswith(base) for _, base in tape.base_urls)
        if not (is_own or self.hosts.trusts(url)):
            host = urlsplit(url).netloc
            return f"{host} is not known as your provider; name it with --live-host (live_hosts=)"
        if isinstance(key.adapter, ConversationReader):
            hosted = [tool.name for tool in key.adapter.read_request(request).tools if tool.hosted]
            if unsafe := [name for name in hosted if not self._is_safe(name)]:
                return f"the provider would run {some(unsafe)} for real; {_NAME_IT}"
        if self.veto and (why := self.veto()):
            return why
        if not self.budget.draw():
            return f"the budget of {count(self.budget.most, 'live call')} is spent"
        return None

    def outgoing(self, request: Request, tape: Tape, reader: Interpreter) -> Request:
        """A request as it is to be sent: edited, aimed at this machine's provider, with its key."""
        adapter = reader.adapter(request)
        if self.edit and reader.key(request).kind == "model":
            assert isinstance(adapter, ConversationReader)
            assert isinstance(adapter, ConversationWriter)
            request = adapter.write_request(request, self.edit(adapter.read_request(request)))
            length = "Content-Length", str(request.size)
            request = attrs.evolve(
                request, headers=(*without(request.headers, _OF_THE_BODY), length)
            )
        url, headers = self.hosts.with_keys(self.hosts.aimed(tape, request.url), request.headers)
        return attrs.evolve(request, url=url, headers=headers)

    def settle(self, exchange: Exchange, meaning: Meaning | None) -> None:
        if meaning and meaning.usage:
            self.budget.add_tokens(meaning.usage.input_tokens + meaning.usage.output_tokens)
        if self.keep and meaning and meaning.kind == "model":
            self.keep(exchange)

    def _tool_refusal(self, request: Request, reader: Interpreter) -> str | None:
        if request.method == STDIO:
            return "only a model is asked live, and no replay starts a stdio server"
        meaning = reader.meaning(Exchange(request=request, response=Response()))
        names = [call.name for call in meaning.calls] if meaning else []
        if any(map(self._is_safe, [*names, request.url.partition("?")[0]])):
            return None
        return f"only a model is asked live; if this call does no harm, {_NAME_IT}"

    def _is_safe(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.safe_tools)
