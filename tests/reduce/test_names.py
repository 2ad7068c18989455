"""A name that several parts share is shortened in all of them at once."""

import json
import re
import string
import tomllib

import pytest

import failarium as fa
from failarium import sdk
from failarium.testing import check_reducer
from support.audit import recorded

pytestmark = pytest.mark.filterwarnings("ignore:the predicate raised")

JOBS = {"jobs.json": b'[{"profile": "nightly_export"}]', "limits.toml": b"nightly_export = 0\n"}


def has_no_limit(files):
    limits = tomllib.loads(files["limits.toml"].decode())
    return any(limits[job["profile"]] == 0 for job in json.loads(files["jobs.json"]))


def test_two_files_shorten_the_name_that_they_share():
    result = fa.reduce(JOBS, has_no_limit, reducer="files")

    assert result.value == {"jobs.json": b'[{"profile":"n"}]', "limits.toml": b"n=0"}


def test_a_file_is_renamed_with_the_text_that_names_it():
    files = {"index.txt": b"chapter", "chapter.md": b"!", "appendix.md": b"?"}

    def fails(found):
        return found[f"{found['index.txt'].decode()}.md"] == b"!" and b"?" in found.values()

    result = fa.reduce(files, fails, reducer="files")

    assert result.value == {"index.txt": b"c", "c.md": b"!", "appendix.md": b"?"}


def test_a_variable_is_renamed_with_its_use_and_others_keep_their_names():
    env = {"DB_PORT": "!", "ADDRESS": "host:${DB_PORT}", "VERBOSE": "?"}

    def fails(found):
        uses = (string.Template(text).get_identifiers() for text in found.values())
        return any(found[name] == "!" for used in uses for name in used) and "?" in found.values()

    assert fa.reduce(env, fails, reducer="env").value == {"D": "!", "A": "$D", "VERBOSE": "?"}


@pytest.mark.parametrize(
    ("name", "letter"), [("orders", "o"), ("Order Total", "A"), ("7f3a-22c1-eu", "a")]
)
def test_a_json_key_is_renamed_with_the_string_that_names_it(name, letter):
    value = [{name: 0}, name]

    result = fa.reduce(value, lambda found: len(found[1]) > 0 and found[0][found[1]] == 0)

    assert result.value == [{letter: 0}, letter]


def test_a_word_that_two_parts_hold_by_chance_is_shortened_in_one():
    result = fa.reduce(["select", "select"], lambda found: found[0] == "select" and found[1][0])

    assert result.value == ["select", "s"]


def test_quick_shortens_only_long_names_that_parts_share():
    def fails(found):
        return len(found) == 2 and found[0] == found[1] and len(found[0].split()) == 2

    result = fa.reduce(["the reference"] * 2, fails, effort="quick")

    assert result.value == ["the r"] * 2


def test_a_word_that_is_needed_whole_costs_four_calls_however_long_it_is():
    result = fa.reduce("implemented", lambda text: text == "implemented")

    moves = [step["move"] for step in result.history]
    assert (moves.count("shorten names"), moves.count("letters")) == (1, 3)
    assert "characters" not in moves


def test_letters_go_from_the_middle_of_a_word():
    assert fa.reduce("abcdefg", lambda text: "a" in text and "g" in text).value == "ag"


@pytest.mark.parametrize(
    ("edit", "left"),
    [("files", {"jobs.json": b'[{"profile":"n"}]', "limits.toml": b"n=0"}), ("none", JOBS)],
)
def test_the_files_of_a_case_share_short_names_unless_nothing_may_be_edited(edit, left):
    def program(case):
        if has_no_limit(case.files if case else JOBS):
            raise ZeroDivisionError

    small = fa.minimize(recorded(program, files=JOBS), program=program, edit=edit)

    assert {name: small.case.files[name] for name in JOBS} == left


class Tags:
    """Names with commas between them."""

    patterns = ("*.tags",)

    def parse(self, data):
        return data.decode().split(",")

    def dump(self, value):
        return ",".join(value).encode()

    def moves(self, value):
        yield sdk.drop(value, list)

    def names_in(self, value):
        return filter(None, value)

    def with_names(self, value, new):
        return [new.get(name, name) for name in value]


def test_a_plugin_shares_names_with_our_reducers():
    files = {"all.tags": b"draft,urgent", "note.txt": b"This is #urgent"}

    def fails(found):
        return re.search(rb"#(\w+)", found["note.txt"])[1] in found["all.tags"].split(b",")

    result = fa.reduce(files, fails, reducer="files", reducers=[Tags()])

    assert result.value == {"all.tags": b"u", "note.txt": b"#u"}


def test_the_conformance_check_finds_a_name_that_cannot_be_replaced():
    faulty = type("Faulty", (Tags,), {"with_names": lambda _, value, new: value})

    check_reducer(Tags(), [b"draft,urgent"])
    with pytest.raises(AssertionError, match="replace each name"):
        check_reducer(faulty(), [b"draft,urgent"])
