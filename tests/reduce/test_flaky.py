"""Failures that show only in some runs."""

import collections
import random
import statistics

import pytest

import failarium as fa
from support.tools import refused

LOG = "".join(f"line {n}\n" for n in range(40))


def sometimes(holds, rate, seed):
    """A predicate that shows a real failure at `rate`, and surely in its first run."""
    rng, rates = random.Random(seed), iter([1])
    return lambda value: holds(value) and rng.random() < next(rates, rate)


def has_line_7(text):
    return "line 7" in text.splitlines()


@pytest.mark.slow
def test_three_of_400_keys_at_30_percent_take_under_300_runs():
    env = {f"KEY_{n:03}": "1" for n in range(400)}
    exact, calls = 0, []
    for seed in range(30):
        needed = set(random.Random(seed).sample(sorted(env), 3))
        result = fa.reduce(env, sometimes(needed.issubset, 0.3, seed), reducer="env", flaky=True)
        exact += result.value.keys() == needed
        calls.append(result.calls)

    assert exact >= 29
    assert statistics.mean(calls) <= 300


def test_the_rate_is_measured_first_and_reported_from_fresh_runs():
    result = fa.reduce(LOG, sometimes(has_line_7, 0.5, seed=1), flaky=True)

    moves = [step["move"] for step in result.history]
    fresh = [step["verdict"] for step in result.history if step["move"] == "result"]
    low, high = result.rate.interval()
    assert (result.value, result.status) == ("line 7", "minimal")
    assert moves[:4] == ["original"] * 4
    assert result.rate == fa.Rate(hits=fresh.count("seen"), runs=len(fresh))
    assert len(fresh) >= 20
    assert 0 < low < result.rate.estimate < high < 1


def test_repeats_are_sized_to_the_rate():
    rare, common = (fa.reduce(LOG, sometimes(has_line_7, r, 1), flaky=True) for r in (0.2, 0.9))

    assert rare.value == common.value == "line 7"
    assert rare.calls > 3 * common.calls


@pytest.mark.parametrize("seed", range(10))
def test_without_the_flag_a_flaky_failure_is_reported(seed):
    result = fa.reduce(LOG, sometimes(has_line_7, 0.4, seed))

    assert result.status == "flaky"
    assert result.rate.hits < result.rate.runs
    assert has_line_7(result.value)


@pytest.mark.slow
def test_a_quick_search_reports_a_failure_that_shows_in_half_the_runs():
    def holds(text):
        return {"line 7", "line 23"} <= set(text.splitlines())

    results = (fa.reduce(LOG, sometimes(holds, 0.5, seed), effort="quick") for seed in range(30))

    assert {result.status for result in results} == {"flaky"}


@pytest.mark.slow
def test_under_one_percent_of_results_that_fail_half_the_time_are_called_minimal():
    def holds(text):
        return "b" in text

    results = [fa.reduce("a\nb\n", sometimes(holds, 0.5, seed), jobs=1) for seed in range(500)]

    assert sum(result.status == "minimal" for result in results) < 5


STEPS = "".join("poke\n" if n % 4 == 0 else f"idle {n}\n" for n in range(48))


def racing(seed):
    """Each poke adds 8 points to the chance of a failure, so all twelve give 96%."""
    rng = random.Random(seed)
    return lambda text: rng.random() < 0.08 * text.count("poke")


@pytest.mark.parametrize("seed", range(4))
def test_a_quorum_holds_its_rate(seed):
    result = fa.reduce(STEPS, racing(seed), quorum=(4, 5), effort="quick", jobs=1)

    assert result.status == "minimal"
    assert result.value.count("poke") >= 7
    assert (result.rate.runs, result.rate.hits >= 16) == (20, True)
    assert [size for _, size in result.curve] == sorted((s for _, s in result.curve), reverse=True)


@pytest.mark.slow
def test_a_quorum_that_not_even_the_original_holds_is_reported():
    rng, luck = random.Random(0), iter([1] * 4)

    result = fa.reduce(LOG, lambda _: rng.random() < next(luck, 0.3), quorum=(4, 5), jobs=1)

    assert result.status == "flaky"


def test_a_result_that_the_budget_left_unchecked_is_not_called_minimal():
    whole = fa.reduce(LOG, has_line_7)

    short = fa.reduce(LOG, has_line_7, max_calls=whole.calls - 3)

    assert (short.value, short.status, short.rate.runs) == (whole.value, "budget", 5)


def test_a_failure_that_never_shows_is_an_error_even_if_flaky():
    with refused("not_reproduced", match="0 of 60 runs"):
        fa.reduce(LOG, lambda _: False, flaky=True)


@pytest.mark.parametrize("jobs", [1, 3])
def test_a_quorum_refuses_what_fails_too_seldom(jobs):
    runs = collections.defaultdict(lambda: iter([True, False, False]))

    def fails(text):
        return "cause" in text and ("helper" in text or next(runs[text], False))

    result = fa.reduce("cause\nnoise\nhelper\n", fails, quorum=(2, 3), effort="quick", jobs=jobs)

    assert (result.value, result.status) == ("cause\nhelper", "minimal")


def test_a_quorum_stops_once_the_vote_is_decided():
    plain = fa.reduce(LOG, has_line_7)
    voted = fa.reduce(LOG, has_line_7, quorum=(3, 4))

    def count(result, verdict):
        return sum(s["verdict"] == verdict for s in result.history if s["move"] != "result")

    assert count(voted, "seen") == 3 * count(plain, "seen")
    assert count(voted, "not_seen") == 2 * count(plain, "not_seen")


@pytest.mark.parametrize(
    ("hits", "runs", "interval"),
    [
        (0, 0, (0, 1)),
        (0, 10, (0, 1 - 0.025**0.1)),
        (10, 10, (0.025**0.1, 1)),
        (5, 10, (0.187086, 0.812914)),
    ],
)
def test_a_rate_has_the_exact_binomial_interval(hits, runs, interval):
    assert fa.Rate(hits=hits, runs=runs).interval() == pytest.approx(interval, abs=1e-6)
