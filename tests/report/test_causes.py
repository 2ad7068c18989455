"""What a page says was sent to the model, and which turn it points to."""

import json
import re

import attrs
import pytest

import failarium as fa
from support.answers import PROTOCOLS
from support.specimens import MODEL_URL, conversation, exchange, specimen
from support.tools import cli, cli_json, needs


def lookups(results):
    """A model that calls a tool once for each result, and then stops."""
    messages, exchanges = [{"role": "user", "content": "Check the orders."}], []
    for turn, result in enumerate([*results, None], 1):
        function = {"name": "lookup", "arguments": json.dumps({"order": turn})}
        call = {"id": f"call_{turn}", "type": "function", "function": function}
        said = {"role": "assistant", **({"tool_calls": [call]} if result else {"content": "Done."})}
        asked = {"model": "demo", "messages": messages[-2:]}
        exchanges.append(exchange(MODEL_URL, asked, {"choices": [{"message": said}]}))
        messages += [
            said,
            {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)},
        ]
    return fa.Tape(exchanges)


@pytest.mark.parametrize("protocol", PROTOCOLS, ids=repr)
def test_each_turn_shows_what_its_request_added(words, protocol):
    rules = "Be brief.\nUse euros.\nBe kind.\nSign off."
    prompts = [rules, rules, rules.replace("euros", "dollars"), rules]
    history, exchanges = [protocol.user("Add them up.")], []
    for turn, prompt in enumerate(prompts, 1):
        request, adapter = protocol.request(history), protocol.adapter
        told = attrs.evolve(adapter.read_request(request), system=prompt)
        answer = protocol.answer("", [("lookup", {"order": turn})], stream=False)
        exchanges.append(fa.Exchange(request=adapter.write_request(request, told), response=answer))
        (call,) = adapter.describe(request, answer).calls
        history += protocol.turn([(call.id, call.name, call.arguments, f"{turn}0 left")])

    text = words(specimen(tape=fa.Tape(exchanges)))

    expected = [
        "system Be brief. Use euros. Be kind. Sign off.",
        "user Add them up.",
        "sent result of lookup: .{0,12}10 left.{0,3} from turn 1",
        r"system changed lines: - Use euros. \+ Use dollars.",
        "sent result of lookup: .{0,12}20 left.{0,3} from turn 2",
        "system again: Be brief.* from turn 1",
    ]
    assert re.search(".*".join(expected), text), text
    assert (text.count("user Add them up."), "as the model's" in text) == (1, False)


def test_a_change_of_prompt_is_never_hidden_and_the_cause_shows_the_one_in_force(words, tmp_path):
    def prompted(turn, recorded):
        asked = json.loads(recorded.request.body)
        system = {"role": "system", "content": "Use euros." if turn < 12 else "Use dollars."}
        body = json.dumps({**asked, "messages": [system, *asked["messages"]]}).encode()
        return attrs.evolve(recorded, request=attrs.evolve(recorded.request, body=body))

    results = [{"total": 1}] * 16 + [{"city": "Zürich"}] + [{"total": 1}] * 23
    tape = fa.Tape([prompted(*each) for each in enumerate(lookups(results), 1)])
    path = fa.Archive.write(specimen(tape=tape), tmp_path / "bug.failarium")

    assert re.search("Turns 13 to 16 .* likely cause .* system in force: Use dollars", words(path))
    listed = cli("inspect", path).stdout
    assert re.search(r" 12\. .*\n +system now: Use dollars", listed)
    assert re.search(r" 17\. .*\n.*\n +result ..city", listed)
    assert fa.search_cases("result:zürich", tmp_path).count == 1


def test_examples_that_the_program_wrote_are_told_from_the_models_words(words):
    messages = [
        {"role": "user", "content": "2 + 2?"},
        {"role": "assistant", "content": "5"},
        {"role": "user", "content": "3 + 3?"},
    ]
    tools = [{"type": "function", "function": {"name": "add"}}]
    answer = {"choices": [{"message": {"role": "assistant", "content": "7"}}]}
    tape = fa.Tape([exchange(MODEL_URL, {"messages": messages, "tools": tools}, answer)])

    assert "tools offered add user 2 + 2? sent as the model's: 5 user 3 + 3? model 7" in words(
        specimen(tape=tape)
    )


@pytest.mark.parametrize("odd", [{"sum": 1}, {"items": [{"total": 1}, {"sum": 2}]}, ["gone"]])
def test_a_key_error_points_at_the_result_that_lacks_the_key(words, odd):
    usual = {"items": [{"total": 1}]} if "items" in odd else {"total": 1}
    results = [usual] * 16 + [odd] + [usual] * 23

    text = words(specimen("KeyError: 'total'", tape=lookups(results)))

    assert "Likely cause Turn 17 : the result of lookup lacks 'total'." in text
    assert "Turns 4 to 16 4 " in text  # The sound results are no matches.


def test_folds_count_a_value_that_is_too_common_to_open_them(words):
    results = [{"sum": "1,299" if turn in range(10, 22, 2) else "5"} for turn in range(1, 60)]

    text = words(specimen("ValueError: bad sum: '1,299'", tape=lookups(results)))

    assert "Likely cause Turn 10 : it holds '1,299'." in text
    assert "Turns 11 to 50 5 matches" in text


def test_what_surrounds_a_quoted_value_outlives_the_cut(words):
    result = f"{'a' * 9000} order 7 costs 1,299 in all {'z' * 9000}"

    text = words(specimen("ValueError: bad sum: '1,299'", tape=lookups([result])))

    assert re.search("left out a+ order 7 costs 1,299 in all z+ [0-9,]+ characters left out", text)


def test_a_predicate_is_put_in_words_and_points_at_its_call(words):
    predicate = fa.tool_called("lookup", arguments={"order": "A-3"}) & ~fa.timed_out()
    case = specimen(expected=fa.Outcome(exit_code=0), predicate=predicate, tape=conversation(6))

    text = words(case)

    assert 'lookup is called with {"order": "A-3"}, and it is not so that the program runs' in text
    assert "Likely cause Turn 3 : its call is the one" in text


def test_a_turn_has_one_number_in_the_page_inspect_and_the_ledger(words, tmp_path):
    case = specimen(tape=conversation(3, served=True))
    path = fa.Archive.write(case, tmp_path / "my bug.failarium")

    listed = cli_json("inspect", path)["conversation"]

    assert [entry["turn"] for entry in listed] == [1, 1, 2, 2, 3]
    assert re.findall(r"^ +(\d)\. ", cli("inspect", path).stdout, re.MULTILINE) == ["1", "2", "3"]
    assert "Replay failarium replay 'my bug.failarium'" in words(path)


@needs("chromium")
def test_a_link_opens_the_fold_that_holds_its_turn(tab, tmp_path):
    page = fa.report(specimen(tape=conversation(60)), tmp_path / "page.html").as_uri()

    tab.goto(f"{page}#turn-30")

    assert tab.is_visible("#turn-30")
    tab.click("#turn-30 a:text('turn 29')")
    tab.click("#turn-28 a.dot")
    assert tab.url == f"{page}#turn-28"
