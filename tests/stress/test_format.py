"""A saved stress case opens, and fails as it did, in every later release."""

import json

import attrs
import jsonschema
import pytest

import failarium as fa
from support.archives import manifest_of
from support.tools import REPOSITORY

SCHEMA = json.loads((REPOSITORY / "spec" / "stress.schema.json").read_text())
VECTOR = REPOSITORY / "spec" / "vectors" / "stress" / "lost-refund.failarium"
EXPECTED = json.loads(VECTOR.with_name("expected.json").read_text())[VECTOR.name]


def test_the_vector_opens_replays_and_is_written_again_as_it_is(tmp_path):
    case = fa.Archive.read(VECTOR)

    replay = fa.replay(case)

    ledger = [attrs.asdict(entry) for entry in replay.outcome.traffic.ledger]
    assert case.id == EXPECTED["case_id"]
    assert replay.matched
    for entry, expected in zip(json.loads(json.dumps(ledger)), EXPECTED["ledger"], strict=True):
        assert {name: entry[name] for name in expected} == expected
    again = fa.Archive.write(attrs.evolve(case), tmp_path / "again")
    assert manifest_of(again) == manifest_of(VECTOR)
    jsonschema.validate(manifest_of(VECTOR), SCHEMA)


@pytest.mark.parametrize(
    "cls", [fa.Fault, fa.Select, fa.Rules, fa.Effect, fa.PlanProvider, fa.Assertion]
)
def test_the_schema_has_every_field(cls):
    described = SCHEMA["$defs"][cls.__name__.removeprefix("Plan").lower()]["properties"].keys() - {
        "kind"
    }

    assert described == attrs.fields_dict(cls).keys() - {"kind"}
