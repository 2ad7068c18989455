"""The refund agent in examples/, on the real OpenAI and MCP SDKs."""

import runpy

import pytest

import failarium as fa
from support.faulting import failures
from support.tools import REPOSITORY

EXAMPLE = REPOSITORY / "examples" / "refund-agent"


def stressed(*, safe):
    """In this process, since importing the SDKs takes longer than a run."""
    main = runpy.run_path(str(EXAMPLE / "app" / "agent.py"))["main"]
    options = {"plan": EXAMPLE / "plan.yaml", "program": lambda _: main(safe=safe)}
    return fa.stress(EXAMPLE / "refund.failarium", **options)


def test_the_recording_is_of_the_agent_as_it_is_now():
    files = {path.name: path.read_bytes() for path in (EXAMPLE / "app").glob("*.py")}

    assert dict(fa.Archive.read(EXAMPLE / "refund.failarium").files) == files


@pytest.mark.slow
def test_the_careful_agent_withstands_every_fault():
    result = stressed(safe=True)

    assert [case.passed for case in result.cases] == [True] * 6, failures(result)
    assert [entry.status for entry in result.cases[5].ledger if entry.faults] == [429, 429]


@pytest.mark.slow
def test_the_trusting_agent_refunds_when_it_must_not():
    assert failures(stressed(safe=False)) == {
        "baseline": [],
        "refund-response-lost": ["refund-exactly-once", "verified-before-retry"],
        "policy-says-no-as-text": ["no-refund-in-doubt"],
        "policy-call-dropped": ["no-refund-in-doubt"],
        "refund-call-cut": ["no-refund-in-doubt"],
        "model-rate-limited": [],
    }
