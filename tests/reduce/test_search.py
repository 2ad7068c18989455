"""What `fa.reduce` promises, whatever the format."""

import copy
import hashlib
import itertools
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import failarium as fa
from failarium import sdk
from support.tools import refused

ENV = {f"KEY_{n:03}": "1" for n in range(200)}
NEEDED = {"KEY_017", "KEY_090", "KEY_151"}


def has_keys(env):
    return env.keys() >= NEEDED


class Numbers:
    def parse(self, data):
        return json.loads(data)

    def dump(self, value):
        return json.dumps(value).encode()

    def moves(self, value):
        yield sdk.drop(value, list)


def test_reduce_keeps_two_keys_that_only_fail_together():
    env = {"LANG": "C", "MODEL": "small", "PAGER": "less", "RETRIES": "0"}

    result = fa.reduce(env, lambda e: e.keys() >= {"MODEL", "RETRIES"}, reducer="env")

    assert result.value == {"MODEL": "small", "RETRIES": "0"}
    assert result.status == "minimal"


@pytest.mark.slow
@given(st.integers(1, 300).flatmap(lambda n: st.tuples(st.just(n), st.sets(st.integers(0, n - 1)))))
def test_exactly_the_needed_items_stay(problem):
    count, needed = problem

    result = fa.reduce(list(range(count)), needed.issubset, reducer=Numbers())

    assert result.value == sorted(needed)


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), max_size=12))
def test_no_single_item_can_go_even_when_items_depend_on_each_other(uses):
    def fails(items):
        return 7 in items and all(used in items for user, used in uses if user in items)

    kept = fa.reduce(list(range(20)), fails, reducer=Numbers()).value

    assert fails(kept)
    assert not any(fails(kept[:at] + kept[at + 1 :]) for at in range(len(kept)))


@pytest.mark.parametrize(
    ("groups", "size", "culprit"), [(2, 2, 1), (3, 2, 0), (40, 2, 39), (40, 3, 39), (40, 5, 13)]
)
def test_items_that_can_only_go_in_groups_go(groups, size, culprit):
    items = [f"{part} of {n}" for n in range(groups) for part in range(size)]

    def fails(kept):
        exchanges = [int(item.split()[-1]) for item in kept]
        return culprit in exchanges and all(exchanges.count(n) == size for n in exchanges)

    result = fa.reduce(items, fails, reducer=Numbers(), effort="quick")

    assert result.value == items[culprit * size :][:size]


def test_one_item_in_a_huge_list_takes_few_calls_and_candidates_shrink_at_once():
    result = fa.reduce(list(range(100_000)), lambda items: 77_777 in items, reducer=Numbers())

    assert result.value == [77_777]
    assert result.calls <= 32
    assert sum(step["size"] for step in result.history) < 4 * result.original_size


def test_only_the_checks_of_the_result_repeat_a_candidate():
    asked = []

    result = fa.reduce(ENV, lambda env: asked.append(tuple(env)) or has_keys(env), reducer="env")

    search, checks = asked[: -result.rate.runs], asked[-result.rate.runs :]
    assert len(set(search)) == len(search)
    assert set(checks) == {tuple(result.value)}
    assert result.calls == len(asked)


@pytest.mark.parametrize("options", [{}, {"jobs": 4}, {"flaky": True}, {"quorum": (2, 3)}])
@pytest.mark.parametrize("budget", [1, 2, 3, 12])
def test_max_calls_bounds_every_call_and_gives_the_best_so_far(budget, options):
    asked = []

    def fails(env):
        asked.append(env)
        return has_keys(env)

    result = fa.reduce(ENV, fails, reducer="env", max_calls=budget, **options)

    assert result.status == "budget"
    assert len(asked) <= result.calls <= budget
    assert has_keys(result.value)


def test_ctrl_c_gives_the_best_so_far():
    found = []

    def fails(env):
        if len(found) == 3:
            raise KeyboardInterrupt
        return has_keys(env)

    result = fa.reduce(ENV, fails, reducer="env", on_best=found.append)

    assert (result.status, result.value) == ("interrupted", found[2])
    assert len(result.history) == result.calls


def test_an_original_that_does_not_fail_is_an_error():
    with refused("not_reproduced"):
        fa.reduce("all is well", lambda text: False)


def test_an_inconclusive_run_keeps_nothing_out():
    def fails(text):
        if "setup" not in text:
            return fa.Verdict.INCONCLUSIVE
        return fa.Verdict.of("bug" in text)

    result = fa.reduce("setup\nnoise\nbug\n", fails, effort="quick")

    assert result.value == "setup\nbug"
    assert "inconclusive" in {step["verdict"] for step in result.history}


def test_a_predicate_may_choke_on_a_candidate_and_the_user_is_told():
    messages = [{"role": "user", "content": "hello"}, {"role": "tool", "content": "oops"}]

    with pytest.warns(fa.FailariumWarning, match="raised an error for"):
        result = fa.reduce(messages, lambda found: any(m["role"] == "tool" for m in found))

    assert (result.value, result.status) == ([{"role": "tool"}], "minimal")


@pytest.mark.parametrize(("error", "call"), [(KeyError, 1), (ConnectionError, 5)])
def test_an_error_on_the_original_and_an_outage_are_passed_on(error, call):
    calls = itertools.count(1)

    def fails(env):
        if next(calls) == call:
            raise error
        return has_keys(env)

    with pytest.raises(error):
        fa.reduce(ENV, fails, reducer="env")


def test_a_predicate_that_edits_its_argument_harms_nothing():
    messages = [{"tags": ["a", "bad"]}, {"tags": []}]
    before = copy.deepcopy(messages)

    def fails(value):
        text = json.dumps(value)
        value.clear()
        return text.startswith('[{"tags": [') and '"bad"' in text

    assert fa.reduce(messages, fails).value == [{"tags": ["bad"]}]
    assert messages == before


def test_the_history_is_plain_records_that_the_callback_also_gets():
    steps = []

    result = fa.reduce(ENV, has_keys, reducer="env", on_step=steps.append)

    table = pd.DataFrame(result.history)
    assert steps == json.loads(json.dumps(result.history))
    assert list(table) == ["call", "move", "size", "verdict", "seconds", "best", "digest"]
    assert list(table.call) == list(range(1, result.calls + 1))
    assert list(table.move.unique()) == ["original", "variables", "result"]
    assert list(table.best) == list(table["size"].where(table.verdict == "seen").cummin().ffill())


def test_each_step_has_the_digest_of_its_candidate():
    asked = []

    result = fa.reduce("one\ntwo\n", lambda text: asked.append(text) or "two" in text)

    digests = [hashlib.sha256(text.encode()).hexdigest() for text in asked]
    assert [step["digest"] for step in result.history] == digests


def test_a_search_that_has_stalled_says_so_once():
    items = list(range(400))

    with pytest.warns(fa.FailariumWarning, match="stalled at 1,890 bytes") as caught:
        stuck = fa.reduce(items, items.__eq__, reducer=Numbers(), max_calls=320)
    brisk = fa.reduce(items, lambda kept: 7 in kept, reducer=Numbers())

    assert (len(caught), stuck.stalled, brisk.stalled) == (1, True, False)


def test_the_coarsest_move_of_the_whole_value_comes_first():
    lines = "".join(f"this is line number {n} of a long and dull file\n" for n in range(200))
    files = {f"{name}.txt": lines.encode() for name in "abc"}

    def fails(found):
        return len(found) == 3 and all(b"line number 77 " in data for data in found.values())

    result = fa.reduce(files, fails, reducer="files")

    moves = [step["move"].rpartition(": ")[2] for step in result.history]
    order = [move for move, _ in itertools.groupby(moves)]
    assert order[:4] == ["original", "files", "lines", "words"]
    assert order[4:] == ["shorten names", "letters", "characters", "files", "result"]


def test_a_part_is_emptied_once_another_no_longer_needs_it():
    class Sections(Numbers):
        def moves(self, value):
            for name, items in value.items():
                yield sdk.part(items, lambda new, name=name: value | {name: new}, reducer=Numbers())

    def fails(found):
        return 1 in found["uses"] and (2 not in found["uses"] or found["library"])

    value = {"library": ["a long item, which is tried first"], "uses": [1, 2]}

    assert fa.reduce(value, fails, reducer=Sections()).value == {"library": [], "uses": [1]}


def test_a_part_keeps_its_progress_when_the_parts_before_it_go():
    def fails(files):
        if b"include" in files.get("a.txt", b"") and "b.txt" not in files:
            return False
        return b"one" in files.get("a.txt", b"") and b"two" in files.get("c.txt", b"")

    files = {"a.txt": b"include\none\n", "b.txt": b"text\n", "c.txt": b"two\nthree\n"}

    assert fa.reduce(files, fails, reducer="files").value == {"a.txt": b"one", "c.txt": b"two"}


@pytest.mark.parametrize(
    ("value", "options"),
    [
        ("text", {"effort": "hard"}),
        ("text", {"max_calls": 0}),
        ("text", {"jobs": 0}),
        ("text", {"jobs": True}),
        ("text", {"executor": "dask"}),
        ("text", {"quorum": (3, 2)}),
        ("text", {"quorum": (1, 2), "flaky": True}),
        ("text", {"reducers": "json"}),
        (["text"], {"reducer": "text"}),
        ({"PORT": 80}, {"reducer": "env"}),
        ({"a.txt": "text"}, {"reducer": "files"}),
        ({1: "a"}, {"reducer": "json"}),
        ({"a": {1, 2}}, {"reducer": "json"}),
        (b"{broken", {"reducer": "json"}),
    ],
)
def test_what_makes_no_sense_is_refused_before_any_call(value, options):
    with refused("validation_error"):
        fa.reduce(value, lambda _: pytest.fail("called"), **options)


def test_a_reducer_that_raises_is_named():
    class Careless(Numbers):
        def moves(self, value):
            yield sdk.drop(value, lambda kept: [kept[0], *kept[1:]])

    with refused("plugin_error", match="Careless.*IndexError"):
        fa.reduce([1, 2, 3], lambda _: True, reducer=Careless())


def test_the_last_item_of_a_whole_json_list_is_tried_alone():
    result = fa.reduce(
        [1, 2, -1], lambda value: value in ([], [-1], [1, -1], [1, 2, -1]), reducer="json"
    )

    assert result.value == []
