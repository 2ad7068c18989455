"""What selectors see of an exchange, and the adapters that a plan's providers call for."""

import hashlib
import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from inspect import signature
from typing import Any
from urllib.parse import urlencode, urlsplit
from weakref import WeakKeyDictionary

import attrs

from failarium._model.calls import Call
from failarium._model.faults import ExchangeKind, Select
from failarium._model.rules import Effect, PlanProvider, Rules
from failarium._model.tape import AdapterSetting, Exchange, Request, Response, Tape
from failarium._traffic.adapters import configured
from failarium._traffic.faults.operations import Operation, operations, query_of, without_rpc_id
from failarium._traffic.interpret import Interpreter, interpreter
from failarium._traffic.location import is_at, place
from failarium._util.errors import invalid
from failarium._util.plugins import ADAPTERS
from failarium.sdk._adapter import Adapter, Meaning
from failarium.sdk._frames import load_json, read_events

_KINDS: dict[tuple[str, str], ExchangeKind] = {
    ("tool", "tools/call"): "mcp_tool_result",
    ("tool_list", "tools/list"): "mcp_tools_list",
}


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def member(value: Any, *names: str) -> Any:
    """What lies under these names in nested JSON objects, or None."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def provider_names(adapter: object) -> set[str]:
    """What a plan may call an installed adapter: "openai-chat", or just "openai"."""
    names = ADAPTERS.names_of(type(adapter))
    return {*names, *(name.partition("-")[0] for name in names)}


def adapters_of_type(provider: PlanProvider) -> dict[str, Adapter]:
    """The installed adapters that a provider's `type` names."""
    installed = ADAPTERS.working()
    named = {name: a for name, a in installed.items() if provider.type in provider_names(a)}
    if not named:
        raise invalid(
            f"the provider {provider.name!r} has the type {provider.type!r}, which is no installed "
            f"adapter; there are {', '.join(installed)}"
        )
    return named


@attrs.frozen
class Facts:
    exchange: Exchange
    meaning: Meaning
    adapter: Adapter | None
    providers: Sequence[PlanProvider]

    @classmethod
    def of(
        cls, exchange: Exchange, reader: Interpreter, providers: Sequence[PlanProvider]
    ) -> "Facts":
        meaning = reader.meaning(exchange) or Meaning(kind="other", route="", key=None)
        adapter = reader.adapter(exchange.request)
        if isinstance(adapter, _Declared):
            adapter = adapter.speaker(exchange.request)
        return cls(exchange, meaning, adapter, providers)

    @property
    def kind(self) -> ExchangeKind:
        if self.meaning.kind == "model":
            return "llm_response"
        return _KINDS.get((self.meaning.kind, self.meaning.route), "http_response")

    @property
    def tool(self) -> str | None:
        """The tool that is being called."""
        calls = self.meaning.calls
        return calls[0].name if calls and self.meaning.kind == "tool" else None

    @property
    def only_asks(self) -> bool:
        """Whether a tool asked for more input. Only the request that brings it counts."""
        return bool(self.tool and self.meaning.suspended and self.meaning.results)

    @property
    def safe_tool(self) -> str | None:
        """`tool`, unless it is only named after its URL, which may hold arguments."""
        return None if self.tool and self.tool.partition(" ")[2].startswith("/") else self.tool

    @property
    def body(self) -> Any:
        body = self.exchange.request.body
        return load_json(body, body.decode(errors="replace"))

    @property
    def reply(self) -> Any:
        """The last JSON message of the response."""
        values = (event.json() for event in reversed(read_events(self.exchange.response)))
        return next((value for value in values if value is not None), None)

    @property
    def arguments(self) -> Any:
        return self.meaning.calls[0].arguments if self.tool else self.body

    @property
    def operations(self) -> list[Operation]:
        if self.kind not in ("mcp_tool_result", "http_response"):
            return []
        return operations(self.exchange.request, self.arguments)

    @property
    def operation(self) -> str:
        """What `Select.operation` is compared with. It is empty if the request names none."""
        return ", ".join(each.name for each in self.operations)

    @property
    def listed_tools(self) -> list[dict[str, Any]]:
        """The tools that a server offers, if this is its list."""
        tools = member(self.reply, "result", "tools") if self.kind == "mcp_tools_list" else None
        return [tool for tool in tools if isinstance(tool, dict)] if isinstance(tools, list) else []

    @property
    def identity(self) -> str:
        """A hash of what is asked or, for a model, of what it answers. Other turns do not count."""
        return self._identity(lambda arguments: arguments)

    def stable_identity(self, reader: Interpreter) -> str:
        """`identity` without what matching ignores, such as a key that is new in each run."""
        if self.kind == "llm_response":
            return self.identity
        request, ignored = self.exchange.request, reader.ignored
        bare = attrs.evolve(self.exchange, request=ignored.request(request))
        facts = self if bare.request is request else Facts.of(bare, reader, self.providers)
        return facts._identity(lambda arguments: ignored.strip(without_rpc_id(arguments)))

    def _identity(self, counted: Callable[[Any], Any]) -> str:
        meaning, request = self.meaning, self.exchange.request
        if self.tool:
            return Call(tool=self.tool, arguments=counted(self.arguments)).identity
        if meaning.kind == "model":
            return digest(meaning.text, [[call.name, call.arguments] for call in meaning.calls])
        if self.adapter:
            return digest(meaning.route, place(request))
        query, parameters = urlsplit(request.url).query, query_of(request)
        if counted(parameters) != parameters:
            query = urlencode(counted(parameters))
        return digest(request.method, place(request), query, counted(self.body))

    def call(self, select: Select) -> int | None:
        """The position among the exchange's calls of the one that `select` means."""
        calls = enumerate(self.meaning.calls)
        fitting = [at for at, call in calls if not select.tool or select.tool == call.name]
        return next(iter(fitting[(select.call or 1) - 1 :]), None)

    def selected(self, select: Select) -> bool:
        request = self.exchange.request
        return (
            select.kind in ("any", self.kind)
            and not self.only_asks
            and (select.method or request.method).upper() == request.method
            and is_at(request, select.host_regex, select.path_regex)
            and (not (select.tool or select.call) or self.call(select) is not None)
            and (not select.provider or select.provider in self._provider_names())
            and (select.operation is None or select.operation == self.operation)
            and (not select.identity or self.identity.startswith(select.identity))
        )

    def commits(self, effect: Effect) -> bool:
        """Whether this is a call of the effect. A model that asks for one has not made it."""
        return self.kind in ("mcp_tool_result", "http_response") and self.selected(effect.select)

    def _provider_names(self) -> set[str]:
        if self.kind != "llm_response":
            return set()
        request = self.exchange.request
        declared = {p.name for p in self.providers if is_at(request, p.host_regex, p.path_regex)}
        return declared | provider_names(self.adapter)


class _Declared:
    """Takes whatever is said at a provider's place for a model's talk, in its protocol or any."""

    def __init__(self, provider: PlanProvider) -> None:
        self._provider = provider
        anywhere = ("path", '"*"')
        named = adapters_of_type(provider)
        named.pop("generic", None)
        # An adapter with a `path` option can be told to speak its protocol wherever it is asked.
        movable = [name for name, a in named.items() if "path" in signature(type(a)).parameters]
        settings = [AdapterSetting(name=name, options=[anywhere]) for name in movable]
        settings.append(AdapterSetting(name="generic", options=[anywhere, ("kind", '"model"')]))
        self._adapters = [*named.values(), *ADAPTERS.working().values(), *map(configured, settings)]
        self._speakers: WeakKeyDictionary[Request, Adapter | None] = WeakKeyDictionary()

    def speaker(self, request: Request) -> Adapter | None:
        """The adapter that knows the request, unless it is no model's: MCP may share the host."""
        if request not in self._speakers:
            read = ((adapter, adapter.describe(request, None)) for adapter in self._adapters)
            known = (adapter if m.kind == "model" else None for adapter, m in read if m)
            self._speakers[request] = next(known, None)
        return self._speakers[request]

    def describe(self, request: Request, response: Response | None, /) -> Meaning | None:
        here = is_at(request, self._provider.host_regex, self._provider.path_regex)
        speaker = self.speaker(request) if here else None
        return speaker.describe(request, response) if speaker else None


def reader_for(tape: Tape, rules: Rules | None, adapters: Sequence[Adapter] = ()) -> Interpreter:
    """The tape's interpreter, told of a plan's providers and of what the plan ignores."""
    rules = rules or Rules()
    declared = map(_declared, rules.providers)
    return interpreter(tape, [*adapters, *declared], rules.matching)


_declared = lru_cache(maxsize=64)(_Declared)
"""The cases of one plan get the same objects, and so share an interpreter."""
