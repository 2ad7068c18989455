"""The comparison reports each kind of break, and stays quiet about changes that break nobody."""

import inspect
from typing import Literal, Protocol, TypedDict, Unpack

import attrs
import pytest

from released import surface
from released.mcp_surface import tool_surface
from released.python_surface import Walk

FIRST_RELEASE = next(path for path in surface.RELEASES if path.name == "afee997")
GONE = None


@pytest.mark.parametrize(
    ("part", "name", "traits", "report"),
    [
        ("python", "failarium.minimize", GONE, "is gone"),
        ("python", "failarium.Bisection.probes.commit.hash", GONE, "is gone"),
        ("python", "failarium.replay(clock)", {"keyword", "required"}, "is newly required"),
        ("python", "failarium.replay(model)", {"keyword", "required"}, "is newly required"),
        ("python", "failarium.sdk.Adapter.close", {"callable", "required"}, "is newly required"),
        ("python", "error code io_error", GONE, "is gone"),
        ("plugins", "failarium.reducers json", GONE, "is gone"),
        ("cli", "failarium replay --loose", GONE, "is gone"),
        ("cli", "failarium replay --loose", {"accepts anything"}, "lost the trait: flag"),
        ("cli", "failarium capture --env", {"accepts anything"}, "lost the trait: repeatable"),
        ("cli", "failarium replay <1>", {"accepts anything", "required"}, "is newly required"),
        ("cli", "failarium reduce --effort", {'accepts "full"'}, 'lost the trait: accepts "quick"'),
        ("json", "replay.data.matched", GONE, "is gone"),
        ("json", "bisect.data.probes[].commit.hash", {"gives null"}, "now gives null"),
        ("mcp", "bisect", GONE, "is gone"),
        ("mcp", "bisect(jobs)", {"accepts integer"}, "lost the trait: accepts null"),
        ("mcp", "replay().matched", {"gives boolean"}, "lost the trait: always"),
    ],
)
def test_a_break_of_a_real_release_is_reported(part, name, traits, report):
    released = surface.read(FIRST_RELEASE / f"{part}.txt")
    current = {**released, name: traits}
    if traits is GONE:
        del current[name]

    assert surface.breaks(released, current) == [f"{name} {report}"]


def python_breaks(before, after, exported=None):
    """Compare two versions of what is exported as `thing`."""
    released = Walk()
    released.add_exported("thing", before)
    current = Walk(exported, released.surface)
    current.add_exported("thing", after)
    return surface.breaks(released.surface, current.surface)


def ours(thing):
    """Make a sample look like part of the library, which is all that the walk follows."""
    thing.__module__ = "failarium"
    return thing


class Options(TypedDict, total=False):
    effort: Literal["quick", "full"]


def original(case, *, effort: Literal["quick", "full"] = "full"): ...
def unpacked(case, **options: Unpack[Options]): ...
def signed(case, **options: Unpack[Options]): ...
def widened(case, extra=None, *, effort: str | None = None): ...
def bare(case, **options): ...
def narrowed(case, *, effort: Literal["full"] = "full"): ...
def shifted(first=None, case=None, *, effort="full"): ...


signed.__signature__ = inspect.signature(original)


@pytest.mark.parametrize(
    ("changed", "reports"),
    [
        (unpacked, []),
        (signed, []),
        (widened, []),
        (bare, ["thing(effort) is gone"]),
        (narrowed, ['thing(effort) lost the trait: accepts "quick"']),
        (shifted, ["thing(case) lost the trait: position 0"]),
    ],
)
def test_a_signature_breaks_only_if_an_old_call_would(changed, reports):
    assert python_breaks(ours(original), ours(changed)) == reports


def test_a_reachable_class_may_be_renamed_and_exported_but_keeps_its_members():
    def result_holding(name, *fields):
        inner = ours(attrs.make_class(name, list(fields), slots=True))
        result = type("Result", (), {"__annotations__": {"probes": tuple[inner, ...]}})
        return ours(result), {name: inner}

    before, _ = result_holding("Probe", "commit", "state")

    assert python_breaks(before, *result_holding("Step", "commit", "state")) == []
    assert python_breaks(before, *result_holding("Step", "commit")) == [
        "thing.probes.state is gone"
    ]


def test_a_protocol_may_not_gain_a_member():
    class Before(Protocol):
        def apply(self, response, /): ...

    class After(Before, Protocol):
        name: str

    assert python_breaks(ours(Before), ours(After)) == ["thing.name is newly required"]


def test_mcp_results_are_compared_by_structure_and_not_by_the_names_of_definitions():
    def tool(definition, key):
        inner = {"type": "object", "properties": {key: {"type": "string"}}}
        outputs = {"properties": {"commit": {"$ref": f"#/$defs/{definition}"}}}
        return tool_surface("bisect", {}, {**outputs, "$defs": {definition: inner}})

    released = tool("Commit", "hash")

    assert surface.breaks(released, tool("Revision", "hash")) == []
    assert surface.breaks(released, tool("Commit", "id")) == ["bisect().commit.hash is gone"]
