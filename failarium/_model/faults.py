"""Faults: what goes wrong with which recorded answers. They are data, so a case can store them."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args

import attrs

from failarium._util import limits, validators
from failarium._util.errors import invalid
from failarium._util.frozen import FrozenMap
from failarium._util.plugins import FAULTS
from failarium._util.public import public
from failarium._util.to_json import to_document

ExchangeKind = Literal["any", "mcp_tool_result", "mcp_tools_list", "llm_response", "http_response"]
Category = Literal[
    "transport",
    "rate_limit",
    "schema_drift",
    "stale_data",
    "ambiguous_side_effect",
    "event_duplication",
    "tool_contract",
    "llm_envelope",
    "custom",
]
Severity = Literal["low", "medium", "high", "critical"]

ENDINGS = ("timeout", "reset", "committed_response_lost")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"(?:[!-~](?:[\t -~]*[!-~])?)?")
_FRAMING = ("content-length", "transfer-encoding", "content-encoding")


def _kind(kind: ExchangeKind | Literal[""]) -> ExchangeKind:
    return kind or "any"


def check_identity(text: object) -> None:
    if not (isinstance(text, str) and re.fullmatch("[0-9a-f]{8,64}", text)):
        raise invalid(f"identity is 8 to 64 hex digits from the ledger, not {text!r:.70}")


@public
@attrs.frozen(kw_only=True)
class Select:
    """Picks the exchanges that a fault or an effect is about. Every given field must match."""

    kind: ExchangeKind = attrs.field(
        default="any",
        converter=_kind,
        validator=validators.one_of(*get_args(ExchangeKind)),
        metadata=validators.RAW,
    )
    provider: str | None = None
    """The name of a provider that the plan declares, or of an adapter, such as "openai"."""
    tool: str | None = None
    """The tool that is called, or that a model's answer asks for."""
    call: int | None = attrs.field(default=None, validator=validators.between(1, limits.CALLS))
    """Which of an answer's parallel calls, from 1. With `tool`, only that tool's calls count."""
    method: str | None = None
    host_regex: str | None = attrs.field(default=None, validator=validators.regex)
    path_regex: str | None = attrs.field(default=None, validator=validators.regex)
    operation: str | None = None
    """What is asked of a path or a tool that serves several things: a JSON-RPC method, a GraphQL
    field such as "mutation refund", an SQL verb, or the value of a field such as `action`."""
    identity: str | None = attrs.field(default=None, validator=validators.each(check_identity))
    """A prefix of an exchange's `identity` in the ledger. Unlike `occurrence`, it still picks
    the same exchange when other turns are removed."""
    occurrence: int = attrs.field(default=0, validator=validators.between(0, limits.CALLS))
    """Which of the matching requests, counted from 1 with retries. 0 means all."""
    repeat: int | None = attrs.field(default=None, validator=validators.between(1, limits.CALLS))
    """How many matching requests in a row, starting at `occurrence`. SDKs try three times."""

    def __attrs_post_init__(self) -> None:
        if self.provider and self.kind not in ("any", "llm_response"):
            raise invalid(f"provider selects a model's answer, which a {self.kind} never is")
        if self.call and self.kind not in ("any", "llm_response"):
            raise invalid(f"call selects within a model's answer, which a {self.kind} never is")
        if self.operation and self.kind in ("llm_response", "mcp_tools_list"):
            raise invalid(f"a {self.kind} has no operation; leave operation out")
        if self.tool and self.kind == "mcp_tools_list":
            raise invalid("a mcp_tools_list is no call of a tool; leave tool out")

    def _due(self, match: int) -> bool:
        """Whether the nth match is one of those meant."""
        first = self.occurrence or 1
        return not (self.occurrence or self.repeat) or first <= match < first + (self.repeat or 1)


@public
@attrs.frozen(kw_only=True)
class Mutation:
    """A fault action, by the name under which it is installed, and its options as JSON text."""

    operation: str
    options: str = "{}"
    action: Any = attrs.field(default=None, eq=False, repr=False)
    """The object itself, where one was given in place of a name."""

    @classmethod
    def of(cls, given: Any) -> "Mutation":
        """Make one from a name, from `{"operation": NAME, ...options}`, or from a `FaultAction`."""
        if isinstance(given, Mutation):
            return given
        action = None
        if isinstance(given, str):
            given = {"operation": given}
        elif attrs.has(type(given)) and callable(getattr(given, "apply", None)):
            action, given = given, {**to_document(given), "operation": _stored_name(type(given))}
        options = dict(given) if isinstance(given, Mapping) else {}
        if not isinstance(operation := options.pop("operation", None), str):
            raise invalid(f"a mutation has an operation, such as delete; got {given!r:.60}")
        try:
            text = json.dumps(options, sort_keys=True, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise invalid(f"the options of {operation!r} must be JSON values: {error}") from error
        return cls(operation=operation, options=text, action=action)

    def _document(self) -> dict[str, Any]:
        return {"operation": self.operation, **json.loads(self.options)}


def snake_name(cls: type) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()


def _stored_name(cls: type) -> str:
    """The name of an action's entry point. One that is not installed is named after its class."""
    installed = FAULTS.names_of(cls)
    return installed[0] if installed and snake_name(cls) not in installed else snake_name(cls)


def _mutations(given: Iterable[Any]) -> tuple[Mutation, ...]:
    return tuple(map(Mutation.of, validators.items(given)))


def check_headers(_: Any, __: Any, headers: Mapping[str, str]) -> None:
    """An attrs validator for a mapping of headers. It refuses any that is not safe to send."""
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name) or name.lower() in _FRAMING:
            raise invalid(f"{name!r:.60} is not a header that a fault can set")
        if not _HEADER_VALUE.fullmatch(value):
            raise invalid(f"the header {name} must be ASCII on one line, with no space at its ends")


@public
@attrs.frozen(kw_only=True)
class Fault:
    """Something that goes wrong with selected answers. Its actions apply in the order below."""

    id: str = attrs.field(validator=validators.identifier)
    description: str = ""
    category: Category = attrs.field(
        default="custom", validator=validators.one_of(*get_args(Category))
    )
    severity: Severity = attrs.field(
        default="medium", validator=validators.one_of(*get_args(Severity))
    )
    select: Select = attrs.field(default=Select(), validator=attrs.validators.instance_of(Select))
    mutations: tuple[Mutation, ...] = attrs.field(
        default=(), converter=_mutations, metadata=validators.RAW
    )
    """Each is a name, `{"operation": NAME, ...options}`, or a `FaultAction`."""
    status: int | None = attrs.field(default=None, validator=validators.between(100, 599))
    headers: Mapping[str, str] = attrs.field(
        default=FrozenMap(),
        converter=validators.text_map,
        validator=check_headers,
        metadata=validators.RAW,
    )
    delay: float | None = attrs.field(
        default=None, converter=validators.duration, metadata=validators.RAW
    )
    timeout: float | None = attrs.field(
        default=None, converter=validators.duration, metadata=validators.RAW
    )
    """Wait this long, then answer 504. Over stdio, never answer."""
    reset: bool = False
    """Break the connection. Over stdio, the server exits."""
    committed_response_lost: bool = False
    """The effect happens, and no answer comes. Over stdio, the server stays for a retry."""

    def __attrs_post_init__(self) -> None:
        names = [step.operation for step in self._steps()]
        if not names:
            raise invalid(
                f"the fault {self.id!r} does nothing; give it mutations, a status, headers, "
                f"a delay, or one of {', '.join(ENDINGS)}"
            )
        if len(endings := [name for name in names if name in (*ENDINGS, "hang")]) > 1:
            raise invalid(f"the fault {self.id!r} can end only one way: {' or '.join(endings)}")
        if (self.delay or 0) + (self.timeout or 0) > limits.DELAY_SECONDS:
            raise invalid(f"the fault {self.id!r} waits longer than {limits.DELAY_SECONDS} s")

    def _loses_a_commit(self) -> bool:
        return any(step.operation == "committed_response_lost" for step in self._steps())

    def _steps(self) -> list[Mutation]:
        """All its actions. Each field after `mutations` is short for the action of its name."""
        short: dict[str, Any] = {
            "status": self.status and {"code": self.status},
            "headers": self.headers and {"values": dict(self.headers)},
            "delay": self.delay and {"seconds": self.delay},
            "timeout": self.timeout is not None and {"seconds": self.timeout},
        }
        steps = [{"operation": name, **options} for name, options in short.items() if options]
        steps += [{"operation": name} for name in ENDINGS[1:] if getattr(self, name)]
        return [*self.mutations, *map(Mutation.of, steps)]


def faults(given: Iterable[Fault]) -> tuple[Fault, ...]:
    """An attrs converter."""
    return validators.items(given)
