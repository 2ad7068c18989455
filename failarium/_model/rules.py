"""How a case is played under stress: what counts as a side effect, and which answer fits."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import attrs

from failarium._model.faults import Select
from failarium._model.tape import MAX_BODY
from failarium._util import limits, validators
from failarium._util.errors import invalid
from failarium._util.frozen import FrozenMap
from failarium._util.jsonpath import compile_path
from failarium._util.public import public
from failarium._util.regex import compile_regex


def _named(_: Any, __: Any, name: str) -> None:
    if not (isinstance(name, str) and name.strip()):
        raise invalid(f"a name is text that is not empty, not {name!r:.60}")


def _patterns(_: Any, field: Any, patterns: Mapping[str, str]) -> None:
    for name, pattern in patterns.items():
        compile_regex(pattern)
        if field.name == "jsonpath_regex":
            compile_path(name)


@public
@attrs.frozen(kw_only=True)
class Effect:
    """A call that changes the world, such as a refund. It commits when it is received.

    Paths are read from an object with `arguments`, `body`, `headers`, `query` and `form`.
    An effect that selects only a `tool` also counts that tool's calls inside the program.
    """

    name: str = attrs.field(validator=_named)
    select: Select = attrs.field(validator=attrs.validators.instance_of(Select))
    identity: tuple[str, ...] = attrs.field(
        default=(), converter=validators.texts, validator=validators.jsonpath
    )
    """JSONPaths that say which calls are the same effect. By default, all arguments except those
    in `deduplicate_by`."""
    deduplicate_by: tuple[str, ...] = attrs.field(
        default=(), converter=validators.texts, validator=validators.jsonpath
    )
    """JSONPaths of an idempotency key. A call that repeats a key commits nothing."""
    commit_on: Literal["request_received"] = "request_received"

    def __attrs_post_init__(self) -> None:
        select = self.select
        if not (select.tool or select.path_regex):
            raise invalid(f"the effect {self.name!r} must select a tool or a path_regex")
        if select.occurrence or select.repeat or select.call or select.identity:
            raise invalid("occurrence, repeat, call and identity select faults, not effects")
        if select.kind in ("llm_response", "mcp_tools_list") or select.provider:
            raise invalid(f"the effect {self.name!r} selects something that commits nothing")


@public
@attrs.frozen(kw_only=True)
class PlanProvider:
    """Declares that a model answers at this host or path, where no adapter would know it."""

    name: str = attrs.field(validator=_named)
    type: str = attrs.field(default="generic", validator=_named)
    """The name of an installed adapter, or the part of one before a dash, such as "openai"."""
    host_regex: str | None = attrs.field(default=None, validator=validators.regex)
    path_regex: str | None = attrs.field(default=None, validator=validators.regex)

    def __attrs_post_init__(self) -> None:
        if not (self.host_regex or self.path_regex):
            raise invalid(f"the provider {self.name!r} needs a host_regex or a path_regex")


@attrs.frozen(kw_only=True)
class Ignoring:
    """What a plan leaves out when it compares two requests."""

    ignored_query_parameters: tuple[str, ...] = attrs.field(default=(), converter=validators.texts)
    ignored_headers: tuple[str, ...] = attrs.field(default=(), converter=validators.texts)
    ignored_json_paths: tuple[str, ...] = attrs.field(
        default=(), converter=validators.texts, validator=validators.jsonpath
    )


@public
@attrs.frozen(kw_only=True)
class MatchRule(Ignoring):
    """Says what to compare for some requests, in place of matching them by meaning."""

    name: str = ""
    methods: tuple[str, ...] = attrs.field(default=(), converter=validators.texts)
    host_regex: str | None = attrs.field(default=None, validator=validators.regex)
    path_regex: str | None = attrs.field(default=None, validator=validators.regex)
    header_regex: Mapping[str, str] = attrs.field(
        default=FrozenMap(),
        converter=validators.text_map,
        validator=_patterns,
        metadata=validators.RAW,
    )
    """Patterns that the request's headers must match. `query_regex` and `jsonpath_regex` do the
    same for its query and body. What they name is not compared with the recording."""
    query_regex: Mapping[str, str] = attrs.field(
        default=FrozenMap(),
        converter=validators.text_map,
        validator=_patterns,
        metadata=validators.RAW,
    )
    jsonpath_regex: Mapping[str, str] = attrs.field(
        default=FrozenMap(),
        converter=validators.text_map,
        validator=_patterns,
        metadata=validators.RAW,
    )
    compare_headers: bool = False
    compare_json: bool = False


def _rules(given: Iterable[MatchRule]) -> tuple[MatchRule, ...]:
    return validators.items(given)


@public
@attrs.frozen(kw_only=True)
class PlanMatching(Ignoring):
    """What a plan ignores in every request, and its rules. The first rule that fits applies."""

    rules: tuple[MatchRule, ...] = attrs.field(default=(), converter=_rules)


@public
@attrs.frozen(kw_only=True)
class PlanLimits:
    """How large a plan, and each of its runs, may be."""

    max_cases: int = attrs.field(default=100, validator=validators.between(1, limits.CASES))
    max_calls: int | None = attrs.field(default=None, validator=validators.between(1, limits.CALLS))
    """Requests in one run. By default 64, or four times those recorded if that is more."""
    max_body_bytes: int = attrs.field(default=MAX_BODY, validator=validators.between(1, MAX_BODY))


def _effects(given: Iterable[Effect]) -> tuple[Effect, ...]:
    return validators.items(given)


def _providers(given: Iterable[PlanProvider]) -> tuple[PlanProvider, ...]:
    return validators.items(given)


@public
@attrs.frozen(kw_only=True)
class Rules:
    """The part of a plan that every one of its cases carries."""

    effects: tuple[Effect, ...] = attrs.field(default=(), converter=_effects)
    providers: tuple[PlanProvider, ...] = attrs.field(default=(), converter=_providers)
    matching: PlanMatching = PlanMatching()
    limits: PlanLimits = PlanLimits()
