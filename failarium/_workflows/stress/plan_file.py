"""Plans on disk: the `matching` and `agent` sections of an InfernoSIM `replay.yaml`."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import attrs
import yaml
from yaml.composer import Composer

from failarium._model import decode
from failarium._model.faults import Fault
from failarium._model.manifest import canonical
from failarium._model.predicates.consequences import Assertion
from failarium._model.rules import Effect, PlanLimits, PlanMatching, PlanProvider
from failarium._util import atomic, limits, validators
from failarium._util.errors import FailariumError, invalid, os_errors, warn
from failarium._util.frozen import FrozenMap
from failarium._util.to_json import to_document
from failarium._workflows.stress.plan import Plan

MOST_BYTES = 8 * limits.MIB
_MOST_VALUES = 500_000

_NOT_OURS = {
    "$": "target time_scale runs safe_mode chaos state scenarios templates stub workflows",
    "$.matching": "grpc",
    "$.matching.rules[]": (
        "grpc_method protobuf_field_regex ignored_protobuf_fields compare_protobuf"
    ),
}
"""What InfernoSIM keeps in the same file for inbound replay and for gRPC."""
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


# libyaml parses ten times as fast, but its own composer crashes on deep nesting.
_BASES: Any = (Composer, yaml.CSafeLoader) if yaml.__with_libyaml__ else (yaml.SafeLoader,)


class _Loader(*_BASES):  # type: ignore[misc]
    """Reads only JSON's types, so that `no`, `1:30` and a date stay text. No key may repeat."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        None: [(f"tag:yaml.org,2002:{t}", re.compile(f"(?:{p})$")) for t, p in _SCALARS.items()]
    }

    def __init__(self, text: str) -> None:
        _BASES[-1].__init__(self, text)
        Composer.__init__(self)

    def compose_mapping_node(self, anchor: Any) -> Any:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(None, None, "this key is given twice", key.start_mark)
            seen.add(str(key.value))
        return node


class _PlanDumper(yaml.SafeDumper):
    """Quotes each text that `_Loader`, or any other, would take for something else."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        **yaml.SafeDumper.yaml_implicit_resolvers,
        **_Loader.yaml_implicit_resolvers,
    }


def parse(data: bytes, label: str) -> Plan | PlanMatching:
    """The plan in a file, or only its matching rules if it has no `agent` section."""
    what = f"the plan {label}"
    limits.check(what, len(data), MOST_BYTES)
    raw = _pruned(_load(decode.text(data), what), "$", what)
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
        return parse(file.read(MOST_BYTES + 1), str(path))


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


def _load(text: str, what: str) -> Any:
    try:
        # JSON may be indented with tabs, which YAML may not.
        loader = _Loader(text.replace("\t", " ") if text.lstrip().startswith("{") else text)
        node = loader.get_single_node()
        if node is None:
            raise invalid(f"{what} is empty; it needs an `agent` section")
        _check_size(node, what)
        document = loader.construct_document(node)
        canonical(document)
    except RecursionError:
        raise FailariumError(f"{what} is nested too deeply", code="limit_exceeded") from None
    except yaml.MarkedYAMLError as error:
        where = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        message = f"{what} is not valid YAML: {error.problem}{where}"
        raise FailariumError(message, code="format_error") from error
    except (yaml.YAMLError, TypeError, ValueError, KeyError, AttributeError) as error:
        message = f"{what} holds something that is not text, a number, a list or a map: {error}"
        raise FailariumError(message.partition("\n")[0], code="format_error") from error
    return document


def _check_size(root: yaml.Node, what: str) -> None:
    """Count as if every alias were written out, since a few of them can stand for billions."""
    waiting, values = [(root, 0)], 0
    while waiting:
        node, depth = waiting.pop()
        values += 1 + len(node.value) // 64
        limits.check(what, values, _MOST_VALUES, "values")
        limits.check(what, depth, limits.DEPTH // 2, "levels of nesting")
        if isinstance(node, yaml.MappingNode):
            waiting += [(part, depth + 1) for pair in node.value for part in pair]
        elif isinstance(node, yaml.SequenceNode):
            waiting += [(item, depth + 1) for item in node.value]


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
