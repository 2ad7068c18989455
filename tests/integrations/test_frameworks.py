"""The recipes in examples/frameworks, on the real frameworks."""

import asyncio
import importlib
import inspect
import os
from contextlib import suppress

import pytest

import failarium as fa
from support.provider import serve
from support.tools import REPOSITORY

GOOD, BAD = [("refund", {"order_id": "A-1001"})], [("refund", {"order_id": "A-1002"})]


@pytest.fixture(
    params=[
        "openai_agents",
        pytest.param("pydantic_ai", marks=pytest.mark.slow),
        pytest.param("langgraph", marks=pytest.mark.slow),
    ]
)
def recipe(request, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "examples" / "frameworks")
    monkeypatch.chdir(tmp_path)
    load = importlib.import_module if os.environ.get("CI") else pytest.importorskip
    return load(f"with_{request.param}")


def ask(recipe, script):
    with serve(script) as provider, pytest.MonkeyPatch.context() as patch:
        for name, value in provider.env.items():
            patch.setenv(name, value)
        answer = recipe.answer(recipe.shop.TASK)
        return asyncio.run(answer) if inspect.isawaitable(answer) else answer


@pytest.mark.slow
def test_a_run_that_passes_leaves_nothing(recipe, tmp_path):
    assert ask(recipe, [GOOD, "Refunded."]) == "Refunded."
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_failed_run_is_kept_and_then_replays_and_shrinks_with_no_provider(recipe, tmp_path):
    with suppress(ValueError):
        ask(recipe, [GOOD, GOOD, BAD, "Sorry."])
    [kept] = (tmp_path / "failures").iterdir()
    case = fa.Archive.read(kept)

    small = fa.minimize(case, program=recipe.again, effort="quick").case
    result = fa.replay(small, program=recipe.again)

    assert case.files == {"task.txt": recipe.shop.TASK.encode()}
    assert fa.replay(case, program=recipe.again).matched
    assert result.matched
    assert [(call.tool, call.arguments) for call in result.outcome.calls] == BAD
    assert len(small.files["task.txt"]) < 5
    assert list((tmp_path / "failures").iterdir()) == [kept]
