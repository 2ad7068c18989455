"""What the text, JSON, files and env reducers make of real content."""

import ast
import configparser
import csv
import io
import json
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import failarium as fa
from failarium import sdk
from failarium.testing import check_reducer

pytestmark = pytest.mark.filterwarnings("ignore:the predicate raised")

SAVED = [
    ("utf-8", b""),
    ("utf-8", b"\xef\xbb\xbf"),
    ("utf-16-le", b"\xff\xfe"),
    ("utf-16-be", b"\xfe\xff"),
    ("utf-16-le", b""),
    ("utf-32-le", b"\xff\xfe\0\0"),
    ("latin-1", b""),
]

SOURCE = """\
import os

def load(path, retries=3):
    \"\"\"Read it (or try to).\"\"\"
    for attempt in range(retries):
        if os.path.exists(path):
            return eval(
                open(path).read(),
                {"limit": [1, 2]},
            )
    return None
"""

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)
TEXTS = st.text("ab1 \n\r\t()[]{}<>/\"',;=.\\é字", max_size=40)


def reduced(name, data, fails, **options):
    def holds(files):
        return name in files and fails(files[name])

    return fa.reduce({name: data}, holds, reducer="files", **options).value[name]


def test_quick_stops_at_words_and_full_at_characters():
    prompt = "Be brief.\nNever mention unicorns, whatever happens.\nBe kind.\n"

    assert fa.reduce(prompt, lambda text: "corn" in text, effort="quick").value == "unicorns"
    assert fa.reduce(prompt, lambda text: "corn" in text).value == "corn"


@given(TEXTS, st.data())
def test_any_text_reduces_to_just_the_substring_that_matters(text, data):
    start = data.draw(st.integers(0, len(text)))
    needle = "!" + text[start : start + 3].strip("\r\n") + "?"

    assert fa.reduce(text + needle + text, lambda found: needle in found).value == needle


def test_source_code_comes_out_of_its_blocks_and_brackets():
    def calls_eval(source):
        calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
        return any(getattr(call.func, "id", "") == "eval" for call in calls)

    assert fa.reduce(SOURCE, calls_eval).value == "eval()"


@pytest.mark.parametrize(
    ("source", "kind", "smallest"),
    [
        ("for name in load(-limit):\n    print(name)\n", ast.USub, "-l"),
        ("if found := search(text):\n    print(found)\n", ast.NamedExpr, "(f:=s)"),
        ("rows = [-row for row in table if row]\n", ast.USub, "-r"),
        ("try:\n    total += 1\nexcept KeyError:\n    pass\n", ast.AugAssign, "t+=1"),
    ],
)
def test_a_statement_gives_way_to_what_is_inside_it(source, kind, smallest):
    def holds(text):
        return any(isinstance(node, kind) for node in ast.walk(ast.parse(text)))

    assert fa.reduce(source, holds).value == smallest


def test_markup_on_one_line_is_taken_apart_though_attributes_end_in_backslashes():
    items = "".join(f'<s:item k="{n}\\"><b id="{n}">"(</b></s:item>' for n in range(200))

    def holds(text):
        return ElementTree.fromstring(text).find(".//*[@id='77']") is not None

    result = fa.reduce(f'<list xmlns:s="urn:shop">{items}</list>', holds)

    assert result.value == '<l><b id="77"/></l>'
    assert result.calls <= 100


def test_a_table_loses_its_rows_and_columns():
    table = "id,name,price,note\r\n" + "".join(f'{n},"a, b",{n - 5},x\r\n' for n in range(50))

    def negative(text):
        return any(row["price"] == "-3" for row in csv.DictReader(io.StringIO(text)))

    assert fa.reduce(table, negative, effort="quick").value == "price\r\n-3"


def test_markup_keeps_names_that_must_agree():
    page = "<list>" + "".join(f'<item n="{n}"><title>t{n}</title></item>' for n in range(40))

    def holds(text):
        return any(item.text == "t23" for item in ElementTree.fromstring(text).iter())

    assert fa.reduce(page + "</list>", holds).value == "<l>t23</l>"


def test_a_chain_of_references_is_cut_short():
    def loops(text):
        parser = configparser.ConfigParser(interpolation=configparser.ExtendedInterpolation())
        try:
            parser.read_string(text)
            [dict(section) for section in parser.values()]
        except configparser.Error as error:
            return isinstance(error, configparser.InterpolationDepthError)
        return False

    config = "[main]\nfirst = ${second}/a\nsecond = ${third}/b\nthird = ${first}/c\n"

    assert len(fa.reduce(config, loops).value) == len("[a]\nb=${b}")


def test_json_is_hoisted_and_its_strings_are_reduced_as_text():
    value = {"pages": [{"id": n, "child": {"note": f"all is well on day {n}"}} for n in range(99)]}

    def fails(found):
        return "day 42" in str(found)

    assert fa.reduce(value, fails, effort="quick").value == {"note": "day 42"}
    assert fa.reduce(value, fails).value == "day 42"


def test_json_is_hoisted_from_far_below_and_loses_the_keys_that_do_not_matter():
    schema = {"allOf": [{"properties": {"colour": {"enum": []}}}]}

    def fails(node):
        inner = node.get("allOf", [])
        empty = any(field.get("enum") == [] for field in node.get("properties", {}).values())
        return empty or any(map(fails, inner))

    assert fa.reduce(schema, fails).value == {"properties": {"c": {"enum": []}}}


def test_json_too_long_for_a_line_keeps_its_layout_as_it_moves_out():
    record = {"first": "a" * 40, "second": "b" * 40}
    data = json.dumps({"page": {"record": record}}, indent=2).encode()

    found = reduced("a.json", data, lambda d: json.dumps(record) in json.dumps(json.loads(d)))

    assert found.decode() == json.dumps(record, indent=2)


def test_json_ids_that_must_match_shrink_together():
    messages = [{"call": "call_93afb2c1"}, {"result": "call_93afb2c1"}]

    result = fa.reduce(messages, lambda found: found[0]["call"] == found[1]["result"])

    assert result.value == [{"call": "c"}, {"result": "c"}]


def test_a_json_number_gets_shorter():
    assert fa.reduce([73_519_208.25], lambda found: found[0] > 500).value == [735]


def test_a_long_json_key_is_data():
    assert fa.reduce({"x" * 90 + " bug": 1}, lambda found: "bug" in str(found)).value == {"bug": 1}


@settings(max_examples=20)
@given(VALUES)
def test_json_needs_all_of_itself_or_none(value):
    text = json.dumps(value)

    assert fa.reduce(value, lambda found: json.dumps(found) == text, effort="quick").value == value
    assert len(json.dumps(fa.reduce([value], lambda _: True).value)) == 1


def test_a_path_variable_keeps_whole_entries():
    env = {"PATH": "/usr/bin:/opt/old/bin:/bin", "TOKEN": "a long and needless value"}

    def fails(found):
        return "TOKEN" in found and "/opt/old/bin" in found["PATH"].split(":")

    assert fa.reduce(env, fails, reducer="env").value == {"PATH": "/opt/old/bin", "TOKEN": ""}


@pytest.mark.parametrize(("codec", "mark"), SAVED)
def test_a_text_file_keeps_its_encoding_and_line_ends(codec, mark):
    data = mark + "first\r\ncafé crème\r\nmiddle\r\nnaïve\r\nlast".encode(codec)

    def fails(found):
        lines = found.removeprefix(mark).decode(codec).splitlines()
        return "café crème" in lines and "naïve" in lines

    assert reduced("notes.txt", data, fails) == mark + "café crème\r\nnaïve".encode(codec)


@pytest.mark.parametrize(("codec", "mark"), SAVED)
def test_a_json_file_keeps_its_encoding_and_spelling_and_with_quick_its_layout(codec, mark):
    needed = '\t"é" : 1.0E+999,\r\n\t"é" : "\\u00E9\\/é/\\ud83d\\ude00"'
    data = mark + f'{{\r\n\t"a" : [1, 2],\r\n{needed},\r\n\t"z" : null\r\n}}'.encode(codec)
    laid_out = f"{{\r\n{needed}\r\n}}"
    one_line = "".join(laid_out.split())

    def fails(found):
        pairs = json.loads(found.removeprefix(mark).decode(codec), object_pairs_hook=list)
        return ("é", float("inf")) in pairs and ("é", "é/é/😀") in pairs

    assert reduced("DATA.JSON", data, fails, effort="quick") == mark + laid_out.encode(codec)
    assert reduced("DATA.JSON", data, fails) == mark + one_line.encode(codec)


@pytest.mark.parametrize("end", ["", "\n"])
def test_json_lines_keep_a_huge_number_and_their_last_line_end(end):
    huge = "9" * 5000
    lines = [f'{{"id": {n}, "size": {huge if n == 31 else n}}}' for n in range(60)]

    found = reduced("log.jsonl", ("\n".join(lines) + end).encode(), lambda d: huge.encode() in d)

    assert found.decode() == f"{huge}{end}"


@pytest.mark.slow
def test_one_bad_record_in_a_megabyte_of_json_takes_few_calls():
    records = [{"id": n, "name": f"customer number {n}", "total": n / 4} for n in range(14_000)]
    records[9_321]["total"] = None
    data = json.dumps({"orders": records}, indent=1).encode()

    def fails(found):
        return any(order["total"] is None for order in json.loads(found)["orders"])

    result = fa.reduce(data, fails, reducer="json")

    assert len(data) > 1_000_000
    assert result.value == b'{"orders":[{"total":null}]}'
    assert result.calls <= 40


@pytest.mark.parametrize(
    ("data", "smallest"),
    [
        (b'{"a": 1, // a comment\n "bug": 2,}', b"bug"),
        (b"[" * 3000 + b"bug", b"bug"),
        (bytes(range(256)) * 40 + b"bug\0\0", b"bug"),
    ],
    ids=["comments", "too deep", "binary"],
)
def test_a_file_that_does_not_parse_is_reduced_as_text_or_bytes(data, smallest):
    assert reduced("data.json", data, lambda found: b"bug" in found) == smallest


class Lines:
    patterns = ("*.json",)

    def parse(self, data):
        return data.splitlines(keepends=True)

    def dump(self, value):
        return b"".join(value)

    def moves(self, value):
        yield sdk.drop(value, rebuild=list)


def test_the_callers_reducer_is_offered_a_file_before_ours():
    found = reduced("a/b.json", b'[\n"a bug",\n2\n]\n', lambda d: b"bug" in d, reducers=[Lines()])

    assert found == b'"a bug",\n'


@pytest.mark.parametrize(
    ("reducer", "sample"),
    [
        (Lines(), b"one\ntwo"),
        ("text", SOURCE.encode("utf-16")),
        ("json", b'{"a": [1, {"id": "x\\ny"}], "id": "x\\ny"}\n[null]\n'),
        ("env", b"PATH=/a:/b\0NOTE=a=b c\0"),
        ("files", b'{"a.txt": "one\\ntwo", "b": "\\u00ff"}'),
    ],
)
def test_our_reducers_keep_the_contract(reducer, sample):
    check_reducer(reducer, [sample])


@settings(max_examples=15)
@given(TEXTS)
def test_the_text_reducer_keeps_the_contract_for_any_text(text):
    check_reducer("text", [text.encode()])


@pytest.mark.parametrize(
    ("fault", "promise"),
    [
        ({"dump": lambda _, value: b"".join(value).strip()}, "just as it parsed"),
        ({"moves": lambda _, value: [sdk.drop(value, lambda kept: [kept[0]])]}, "work on every"),
        ({"moves": lambda _, value: [value]}, "work on every"),
        ({"moves": lambda _, value: value.clear() or []}, "in place"),
        ({"moves": lambda _, value: [sdk.drop(value, sorted)]}, "by themselves"),
        ({"measure": lambda _, value: (len(value), str(len(value)))}, "tells different"),
    ],
)
def test_the_conformance_check_names_the_broken_promise(fault, promise):
    with pytest.raises(AssertionError, match=promise):
        check_reducer(type("Faulty", (Lines,), fault)(), [b"two\none\n"])
