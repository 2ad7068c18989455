"""The SDK's helpers for brackets, tags and spans."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from failarium import sdk

MARKS = ["(", ")", "{", "}", '"', "'", '"""', "\\", "\n", "a=", " ", "<a", ">", "/>", "</a>", "<b>"]


@pytest.mark.parametrize(
    ("text", "insides"),
    [
        ("f(a[1], {)", ["a[1], {", "1"]),
        (r'f("a \" (b) )")', [r'"a \" (b) )"', r"a \" (b) )", "b"]),
        (r'<a k="x\"><b k=">">y</b></a>', ['<b k=">">y</b>', "x\\", "y", ">"]),
        ('<p>6" (<i>x) 7"</i></p>', ['6" (<i>x) 7"</i>', 'x) 7"']),
        ("<p>a<br>b</p>", ["a<br>b", ""]),
        ("if (a<b && (c>d))", ["a<b && (c>d)", "c>d"]),
        ("it's Ann's", []),
    ],
)
def test_pairs_are_found_in_code_markup_and_prose(text, insides):
    assert [text[pair.inner_start : pair.inner_end] for pair in sdk.find_pairs(text)] == insides


@given(st.lists(st.sampled_from(MARKS), max_size=25).map("".join))
def test_two_pairs_are_apart_or_one_lies_within_the_other(text):
    for first, second in itertools.combinations(sdk.find_pairs(text), 2):
        assert first.start < second.start
        assert first.end <= second.start or second.end <= first.end


def test_the_edits_of_a_change_are_made_together_and_the_first_of_two_wins():
    move = sdk.edit_spans("f(g(x))", [[(0, 2, ""), (6, 7, "")], [(2, 6, "0")], [(4, 5, "y")]])

    unmade = [[0, 1, 2], [1, 2], [1], [0]]
    assert list(map(move.rebuild, unmade)) == ["f(g(x))", "g(x)", "g(y)", "f(0)"]
