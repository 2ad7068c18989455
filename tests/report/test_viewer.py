import json
import re
import stat

import attrs
import jsonschema
import pytest

import failarium as fa
from failarium._model.tape import AdapterSetting
from support import archives
from support.answers import PROTOCOLS
from support.specimens import (
    MARKUP,
    MODEL_URL,
    conversation,
    crash,
    exchange,
    job,
    marked_up,
    specimen,
    total_of,
)
from support.tools import REPOSITORY, cli, cli_json, needs, refused


@pytest.fixture(scope="module")
def minimized():
    return fa.minimize(job(), program=total_of)


def test_the_failure_comes_first_then_the_conversation_files_environment_and_output(words):
    case = specimen(tape=conversation(2, result="12 left"), env={"MODE": "fast"}, printed="hello")

    text = words(case)

    expected = [
        "exit 1 agent.py in main KeyError: 'total' total(orders)",
        "user Check the orders.",
        'call lookup {"order": "A-1"} result 12 left',
        "model All done.",
        "agent.py raised here",
        "MODE fast",
        "Traceback",
        "hello",
    ]
    assert re.search(".*".join(map(re.escape, expected)), text), text


def test_a_run_that_exits_0_is_headed_by_its_predicate(words):
    case = specimen(expected=fa.Outcome(exit_code=0), predicate=fa.tool_called("refund", times=2))

    assert "exit 0 refund is called at least twice Replay" in words(case)


def test_a_broken_assertion_is_named_and_a_late_answer_is_shown(words):
    once = fa.Assertion(id="once", type="at_most_once_effect", effect="lookup")
    case = specimen(
        expected=fa.Outcome(exit_code=0),
        predicate=once & fa.exit_code(0),
        tape=conversation(2),
        faults=[fa.Fault(id="slow", select=fa.Select(tool="lookup"), delay=1)],
    )

    text = words(case)

    assert "exit 0 broke once (at most once effect: lookup)" in text
    assert 'fault slow, late: lookup {"order": "A-1"} raw' in text


def test_a_fault_is_shown_in_its_turn_with_what_the_program_gets(words):
    select = fa.Select(kind="mcp_tool_result", occurrence=20)
    faults = [
        fa.Fault(id="busy", select=select, status=429),
        fa.Fault(id="idle", select=fa.Select(tool="other"), reset=True),
    ]

    text = words(specimen(tape=conversation(60, served=True), faults=faults))

    assert '{"order": "A-20"} result ok fault busy: status 429 raw' in text
    assert "busy turn 20" in text
    assert "idle fires on no recorded request" in text


def test_a_turn_that_holds_what_the_error_quotes_is_unfolded_and_marked(tmp_path):
    case = specimen("KeyError: 'A-33'", tape=conversation(60))

    page = fa.report(case, tmp_path / "page.html").read_text()

    assert re.findall("<summary>(Turns [^<]*)", page) == ["Turns 4 to 32", "Turns 34 to 50"]
    assert "&#34;<mark>A-33</mark>&#34;" in page


@pytest.mark.parametrize("protocol", PROTOCOLS, ids=repr)
def test_two_long_conversations_at_once_are_told_in_full_in_any_protocol(words, protocol):
    histories, exchanges, expected = {"é": [], "b": []}, [], []
    for turn in range(25):
        for agent, history in histories.items():
            history.append(protocol.user(prompt := f"Ask {agent}{turn} {'.' * 600}"))
            asked = [(f"tool_{agent}", {"n": n, "turn": turn}) for n in range(2)]
            answer = protocol.answer("", asked, stream=False)
            exchanges.append(fa.Exchange(request=protocol.request(history), response=answer))
            calls = protocol.adapter.describe(exchanges[-1].request, answer).calls
            done = [
                (c.id, c.name, c.arguments, f"got {agent}{turn}.{n}") for n, c in enumerate(calls)
            ]
            history += protocol.turn(done)
            lines = [
                f"call {name} {json.dumps(args)} result [^ ]* ?.?{got}"
                for _, name, args, got in done
            ]
            expected.append(f"user {prompt} {'.{0,2} '.join(lines)}")

    text = words(specimen(tape=fa.Tape(exchanges)))

    assert [told for told in expected[:-2] if not re.search(told, text)] == []
    assert (text.count(" user Ask"), "no call" in text) == (50, False)


def test_a_result_that_was_sent_without_its_call_is_pointed_out(words):
    assert "results sent with no call: call_1" in words(specimen(tape=conversation(2, memory=1)))


def test_a_fault_whose_plugin_is_missing_is_still_listed(words):
    text = words(specimen(tape=conversation(2), faults=[fa.Fault(id="odd", mutations=["absent"])]))

    assert "not placed in the conversation" in text
    assert '"operation": "absent"' in text


def test_a_tape_whose_adapter_is_missing_is_still_told(words):
    tape = attrs.evolve(conversation(2), adapters=(AdapterSetting(name="absent"),))

    assert "call lookup" in words(specimen(tape=tape))


def test_refusals_and_traffic_of_no_known_protocol_are_shown(words):
    asked = {"model": "demo", "messages": [{"role": "user", "content": "Hi"}]}
    tape = fa.Tape(
        [
            exchange("http://127.0.0.1:9/stock", {"sku": 7}, {"left": 0}),
            exchange(MODEL_URL, asked, {"error": "too long"}, status=400),
        ]
    )

    text = words(specimen(tape=tape))

    assert 'request {"sku": 7} response {"left": 0}' in text
    assert re.search('status 400 .* error {"error": "too long"}', text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("lines", [1, 20_000])
def test_a_file_is_legible_however_it_was_saved(words, encoding, lines):
    files = {"menu.txt": ("café ouvert\r\n" * lines).encode(encoding), "logo.png": b"\x89PNG\0"}

    text = words(specimen(files=files))

    assert text.count("café ouvert") >= min(lines, 1000)
    assert "logo.png binary" in text


def test_a_byte_that_is_not_unicode_costs_one_character(words):
    files = {"a.txt": "thé vert ".encode() + b"caf\xe9 noir", "b.txt": "crème".encode("utf-32")}

    text = words(specimen(files=files))

    assert "thé vert caf\ufffd noir" in text
    assert "crème" in text


@pytest.mark.slow
def test_a_page_is_bounded_and_says_what_it_left_out(words, tmp_path):
    case = specimen(
        files={f"data/{n}.txt": "row\n" * 2000 for n in range(3000)},
        env={f"V{n}": "x" * 5000 for n in range(300)},
        tape=conversation(400, result="y" * 20_000),
        expected=crash("KeyError: 'total'", printed="first\n" + "z" * 30_000_000 + "\nlast"),
    )

    text = words(case)

    assert (tmp_path / "page.html").stat().st_size < 2_500_000
    for said in ("2,500 more files", "100 more variables", "29.9 MB", "16,000 characters"):
        assert f"{said} left out" in text
    assert re.search("stdout 30.0 MB first z.*z last", text)


def test_a_minimized_case_counts_what_went_and_names_none_of_it(minimized, words, tmp_path):
    path = fa.Archive.write(minimized.case, tmp_path / "small.failarium")
    case = fa.Archive.read(path)
    record, text = case.minimization, words(case)

    assert record == minimized.case.minimization
    assert (record.original_size, record.size) == (minimized.original_size, minimized.size)
    assert (record.calls, record.status) == (minimized.calls, "minimal")
    assert "Files 1 of 2 kept Variables 0 of 1 kept" in text
    assert "Size against calls" in text
    stored = b"".join(archives.members(path).values()).decode() + text
    assert not re.search("payroll|confidential|UNUSED_REGION", stored)
    schema = json.loads((REPOSITORY / "spec" / "archive-v1.schema.json").read_text())
    jsonschema.validate(archives.manifest_of(path), schema)


def test_with_the_original_at_hand_the_page_names_what_went(minimized, words):
    text = words(minimized)

    assert "removed payroll-plan.txt shrank orders.txt (13 bytes → 4 bytes)" in text
    assert "removed UNUSED_REGION" in text
    assert "confidential" not in text
    assert words(minimized.case, original=job()) == text
    with refused("validation_error", "was not minimized from"):
        words(minimized.case, original=specimen())


def test_the_record_is_the_same_with_more_jobs_and_after_a_resume(minimized, tmp_path):
    def interrupt(step):
        if step["call"] == 4:
            raise KeyboardInterrupt

    out = tmp_path / "small.failarium"
    first = fa.minimize(job(), program=total_of, out=out, on_step=interrupt)
    resumed = fa.minimize(job(), program=total_of, out=out)

    assert first.case.minimization.status == "interrupted"
    assert resumed.reused
    assert fa.Archive.read(out).id == resumed.case.id == minimized.case.id
    assert fa.minimize(job(), program=total_of, jobs=3).case.id == minimized.case.id


def test_minimizing_again_goes_on_with_the_same_record(minimized):
    begun = fa.minimize(job(), program=total_of, max_calls=4)
    finished = fa.minimize(begun.case, program=total_of)
    record = finished.case.minimization

    assert begun.original_size > begun.size > finished.size
    assert (record.original_size, record.calls) == (begun.original_size, 4 + finished.calls)
    assert fa.minimize(minimized.case, program=total_of).case.id == minimized.case.id


@pytest.mark.parametrize("curve", [[], [[1]], [[2, 5], [1, 4]], [[0, -1]], [[0, 10**400]]])
def test_a_record_that_makes_no_sense_is_refused(minimized, tmp_path, curve):
    path = fa.Archive.write(minimized.case, tmp_path / "small.failarium")
    archives.edit_manifest(path, lambda manifest: manifest["minimization"].update(curve=curve))

    with refused("format_error", "minimization"):
        fa.Archive.read(path)


@pytest.mark.parametrize("curve", [[(0, 0)], [(0, 5), (0, 5)], [(0, 10**12), (10**6, 0)]])
def test_any_curve_can_be_plotted(minimized, words, curve):
    record = attrs.evolve(minimized.case.minimization, curve=curve)

    assert "Size against calls" in words(specimen(minimization=record))


@pytest.mark.slow
def test_the_command_writes_an_owner_only_page_and_replaces_nothing(tmp_path):
    case, page = fa.Archive.write(marked_up(), tmp_path / "a.failarium"), tmp_path / "a.html"

    assert "\x1b" not in cli("report", case, "--out", page).stdout
    assert stat.S_IMODE(page.stat().st_mode) == 0o600
    assert cli_json("report", case, "--out", page, status=2)["code"] == "conflict_error"
    assert cli_json("report", case, "--out", case, "--force", status=2)["code"] == "conflict_error"


@needs("chromium")
def test_captured_text_stays_text_and_nothing_is_fetched(tab, tmp_path):
    page, fetched = fa.report(marked_up(), tmp_path / "page.html"), []
    tab.on("request", lambda request: fetched.append(request.url))

    tab.goto(page.as_uri())

    assert fetched == [page.as_uri()]
    assert tab.locator("img, script, #out").count() == 0
    assert tab.inner_text("h1") == MARKUP
    assert rf"{MARKUP}\x1b]0;title\x07\u202e" in tab.inner_text("#output")


@needs("chromium")
def test_the_page_fits_a_phone_and_follows_the_dark_setting(tab, minimized, tmp_path):
    case = attrs.evolve(marked_up(), name="x" * 150, minimization=minimized.case.minimization)
    tab.set_viewport_size({"width": 340, "height": 700})
    tab.goto(fa.report(case, tmp_path / "page.html").as_uri())

    def brightness(scheme):
        tab.emulate_media(color_scheme=scheme)
        colour = tab.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0])

    assert tab.evaluate("document.documentElement.scrollWidth") == 340
    assert brightness("dark") < 50 < 200 < brightness("light")


@pytest.mark.slow
@needs("chromium")
def test_all_of_2000_turns_are_there_and_only_the_ends_are_unfolded(tab, tmp_path):
    tab.goto(fa.report(specimen(tape=conversation(2000)), tmp_path / "page.html").as_uri())

    assert tab.locator(".turn").count() == 2000
    assert tab.locator(".timeline > .turn").count() == 13
    assert not tab.is_visible("#turn-1234")
    tab.click("summary:text('Turns 1,201 to 1,300')")
    assert "A-1234" in tab.inner_text("#turn-1234")
