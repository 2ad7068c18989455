"""Plans on disk: the `matching` and `agent` sections of an InfernoSIM `replay.yaml`."""

import gc
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import attrs
import yaml

from failarium._model import decode
from failarium._model.faults import Fault
from failarium._model.manifest import canonical
from failarium._model.predicates.consequences import Assertion
from failarium._model.rules import Effect, PlanLimits, PlanMatching, PlanProvider
from failarium._util import atomic, encoding, limits, validators
from failarium._util.errors import FailariumError, invalid, os_errors, warn
from failarium._util.frozen import FrozenMap
from failarium._util.to_json import to_document
from failarium._workflows.stress.plan import Plan

_NOT_OURS = {
    "$": "target time_scale runs safe_mode chaos state scenarios templates stub workflows",
    "$.matching": "grpc",
    "$.matching.rules[]": (
        "grpc_method protobuf_field_regex ignored_protobuf_fields compare_protobuf"
    ),
}
"""What InfernoSIM keeps in the same file for inbound replay and for gRPC."""
_CHARACTERS_PER_VALUE = 64
"""A long text counts as several values, since an alias may repeat it."""
_ANY_VALUE = ("mutations", "verification_value")

_HEADING = """\
# A stress plan: `failarium stress CASE --plan THIS_FILE`. Check `effects` first: they say which
# calls change the world. Then keep the faults that matter, and assert what each must lead to.
"""
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(?:0|[1-9][0-9]{0,30})",
    "float": r"[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


@attrs.frozen(kw_only=True)
class _Adapters:
    mcp: bool = True
    providers: tuple[PlanProvider, ...] = ()


@attrs.frozen(kw_only=True)
class _Agent:
    version: Literal[1] = 1
    enabled: bool = True
    metadata: Mapping[str, str] = attrs.field(
        default=FrozenMap(), converter=validators.text_map, metadata=validators.RAW
    )
    adapters: _Adapters = _Adapters()
    limits: PlanLimits = PlanLimits()  # noqa: RUF009
    exit_codes: tuple[int, ...] = (0,)
    effects: tuple[Effect, ...] = ()
    faults: tuple[Fault, ...] = ()
    assertions: tuple[Assertion, ...] = ()


@attrs.frozen(kw_only=True)
class _PlanDocument:
    matching: PlanMatching = PlanMatching()  # noqa: RUF009
    agent: _Agent | None = None


_BASE: Any = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader  # ten times as fast


class _Loader(_BASE):  # type: ignore[misc]
    """Reads only JSON's types, so that `no`, `1:30` and a date stay text."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        None: [(f"tag:yaml.org,2002:{t}", re.compile(f"(?:{p})$")) for t, p in _SCALARS.items()]
    }


# PyYAML would also read `!!int 1:1:1` in base 60, which takes time by the square of its length.
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value))
_Loader.add_constructor("tag:yaml.org,2002:float", lambda _, node: float(node.value))


class _PlanDumper(yaml.SafeDumper):
    """Quotes each text that `_Loader`, or any other, would take for something else."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        **yaml.SafeDumper.yaml_implicit_resolvers,
        **_Loader.yaml_implicit_resolvers,
    }


def parse(data: bytes, label: str) -> Plan | PlanMatching:
    """The plan in a file, or only its matching rules if it has no `agent` section."""
    what = f"the plan {label}"
    limits.check(what, len(data), limits.PLAN_BYTES)
    with _collector_paused():
        raw = _pruned(_load(encoding.read_text(data, what), what), "$", what)
    read = decode.decode(
        raw, _PlanDocument, what=what, code="validation_error", converter=decode.strict()
    )
    if read.agent is None:
        return read.matching
    if not read.agent.enabled:
        raise invalid(f"{what} is switched off; make it true @ $.agent.enabled")
    own = attrs.asdict(read.agent, recurse=False)
    shared = {name: value for name, value in own.items() if name in attrs.fields_dict(Plan)}
    try:
        return Plan(matching=read.matching, providers=read.agent.adapters.providers, **shared)
    except FailariumError as error:
        raise FailariumError(f"{what} is not valid: {error}", code=error.code) from error


def read(path: Path) -> Plan | PlanMatching:
    with os_errors(f"cannot read {path}"), path.open("rb") as file:
        return parse(file.read(limits.PLAN_BYTES + 1), str(path))


def write_plan(plan: Plan, path: str | os.PathLike[str], *, force: bool = False) -> Path:
    """Write `plan` as an owner-only YAML file, to edit and give to `stress`."""
    agent = to_document(plan)
    document = {"matching": agent.pop("matching")} if "matching" in agent else {}
    adapters = {"adapters": {"providers": agent.pop("providers")}} if plan.providers else {}
    document["agent"] = {"version": 1, "enabled": True, **adapters, **agent}
    text = yaml.dump(
        document,
        Dumper=_PlanDumper,
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=None,
        width=100,
    )
    with atomic.new_file(Path(path), force=force) as file:
        file.write((_HEADING + text).encode())
    return Path(path)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """PyYAML keeps several objects for each value. Searching them for garbage doubles its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _load(text: str, what: str) -> Any:
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON may be indented with tabs, which YAML may not.
    try:
        _check_size(text, what)
        loader = _Loader(text)
        node = loader.get_single_node()
        if node is None:
            raise invalid(f"{what} is empty; it needs an `agent` section")
        _check_keys(node)
        document = loader.construct_document(node)
        # Aliases can nest a document more deeply than its text is.
        decode.check_depth(document, what, limits.PLAN_DEPTH)
        canonical(document)
    except RecursionError:
        raise FailariumError(f"{what} is nested too deeply", code="limit_exceeded") from None
    except yaml.MarkedYAMLError as error:
        where = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        message = f"{what} is not valid YAML: {error.problem}{where}"
        raise FailariumError(message, code="format_error") from error
    except (yaml.YAMLError, TypeError, ValueError, KeyError, AttributeError) as error:
        message = f"{what} holds something that is not text, a number, a list or a map: "
        message += decode.reason(error)
        raise FailariumError(message.partition("\n")[0], code="format_error") from error
    return document


def _check_size(text: str, what: str) -> None:
    """Count the values before any is built, since libyaml crashes on deep nesting.

    An alias counts as if it were written out, since a few of them can stand for billions.
    """
    values = 0
    sizes: dict[str | None, int] = {}  # of what each anchor names
    opened: list[tuple[str | None, int]] = []  # each open collection's anchor, and where it began
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // _CHARACTERS_PER_VALUE
            values += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            values += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            limits.check(what, len(opened), limits.PLAN_DEPTH, "levels of nesting")
            sizes[event.anchor] = limits.PLAN_VALUES  # What holds its own alias has no end.
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = values - start
        limits.check(what, values, limits.PLAN_VALUES, "or more values")


def _check_keys(node: yaml.Node) -> None:
    """PyYAML would keep the last value of a repeated key, and say nothing."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _check_keys(item)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, item in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(None, None, "this key is given twice", key.start_mark)
            seen.add(str(key.value))
            _check_keys(item)


def _pruned(value: Any, path: str, what: str) -> Any:
    """Less the keys with nothing after them, and what is not for us."""
    if isinstance(value, list):
        return [_pruned(item, f"{path}[]", what) for item in value]
    if not isinstance(value, dict):
        return value
    foreign = _NOT_OURS.get(path, "").split()
    if unused := [f"{path}.{name}" for name in foreign if value.get(name)]:
        message = f"{what} sets {', '.join(unused)}, which Failarium does not use"
        warn(message)
    return {
        name: item if name in _ANY_VALUE else _pruned(item, f"{path}.{name}", what)
        for name, item in value.items()
        if item is not None and name not in foreign
    }
