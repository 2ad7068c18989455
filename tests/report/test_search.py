import os
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

import failarium as fa
from support.specimens import conversation, specimen, stock
from support.tools import cli, cli_json, refused

PASSPHRASE = "a dummy passphrase"


@pytest.fixture
def folder(tmp_path):
    return stock(
        tmp_path / "cases",
        refund=specimen(
            "TimeoutError: no answer after 31.5 s",
            name="Slow Checkout",
            tape=conversation(3, tool="refund", model="big-1"),
            faults=[fa.Fault(id="busy", status=429)],
        ),
        retry=specimen("TimeoutError: no answer after 2 s", printed="rate limit hit, refund due"),
        total=specimen(printed="ÉCHEC 100%", tape=conversation(2, model="small-2")),
    )


def found(query, folder, **options):
    groups = fa.search_cases(query, folder, **options).groups
    return [[case.path.stem for case in group.cases] for group in groups]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", [["retry", "refund"], ["total"]]),
        ("timeouterror", [["retry", "refund"]]),
        ("KeyError: 'total'", [["total"]]),
        ("refund", [["retry", "refund"]]),
        ("tool:refund", [["refund"]]),
        ("tool: 'refund' ", [["refund"]]),
        ("tool=refund", [["refund"]]),
        ("tool=ref", []),
        ("“check the orders”", [["total"], ["refund"]]),
        ("argument:a-2", [["refund"]]),
        ("result:ok answer:done prompt:orders", [["total"], ["refund"]]),
        ("output:refund", [["retry"]]),
        ("model:small", [["total"]]),
        ("name:checkout", [["refund"]]),
        ("name:retry.failarium", [["retry"]]),
        ("fault:busy failure:timeout", [["refund"]]),
        ('"rate limit"', [["retry"]]),
        ('"limit rate"', []),
        ("échec", [["total"]]),
        ("%", [["total"]]),
        ("'); DROP TABLE archives; -- \" \0 \udcff", []),
    ],
)
def test_cases_are_found_by_each_field_and_grouped_by_failure(folder, query, expected):
    assert found(query, folder) == expected


def test_runs_with_no_error_are_duplicates_only_if_their_predicates_or_commands_agree(tmp_path):
    def passing(tool, printed):
        ended = fa.Outcome(exit_code=0, stdout=printed)
        return specimen(expected=ended, predicate=fa.tool_called(tool))

    silent = {name: fa.Case(command=[name], expected=fa.Outcome(exit_code=1)) for name in "xy"}
    stock(tmp_path, a=passing("pay", "1"), b=passing("pay", "2"), c=passing("mail", "1"), **silent)

    assert sorted(map(sorted, found("", tmp_path))) == [["a", "b"], ["c"], ["x"], ["y"]]


def test_a_case_is_found_by_its_id_but_not_by_a_few_digits_of_it(folder):
    case_id = fa.Archive.read(folder / "total.failarium").id

    assert found(case_id[:12], folder) == found(f"id:{case_id[:6]}", folder) == [["total"]]
    assert found(case_id[:6], folder) == found("failarium", folder) == []


def test_a_limit_shortens_the_lists_and_not_the_counts(folder):
    matches = fa.search_cases("", folder, limit=1)

    assert (matches.count, matches.failures, matches.searched) == (3, 2, 3)
    assert [(group.count, len(group.cases)) for group in matches.groups] == [(2, 1)]


def test_only_new_and_changed_files_are_read_again(folder):
    fa.search_cases("", folder)
    before, read = (folder / "total.failarium").stat(), []
    stock(folder, total=specimen("OSError: full"), new=specimen("OSError: full", name="new"))
    os.utime(folder / "total.failarium", ns=(before.st_atime_ns, before.st_mtime_ns))
    (folder / "retry.failarium").unlink()

    groups = found("", folder, on_case=lambda path, _: read.append(path))

    assert sorted(map(sorted, groups)) == [["new", "total"], ["refund"]]
    assert sorted(path.stem for path in read) == ["new", "total"]


def test_subfolders_and_odd_file_names_are_searched(folder):
    stock(folder / "old", **{"caf\udce9 <1>": specimen("OSError: full")})

    assert found("oserror", folder) == []
    assert found("oserror", folder, recursive=True) == [["caf\udce9 <1>"]]


def test_a_bad_archive_is_named_and_stops_nothing(folder):
    (folder / "torn.failarium").write_bytes(b"PK")
    (folder / "gone.failarium").symlink_to("nowhere")

    for _ in range(2):
        matches = fa.search_cases("timeout", folder)
        assert (matches.count, matches.searched, len(matches.problems)) == (2, 3, 2)
        assert "torn.failarium is not a valid case" in matches.problems[1]


@pytest.mark.slow
def test_the_index_holds_nothing_of_a_case_once_it_is_sealed(folder, cache, monkeypatch):
    monkeypatch.setenv("FAILARIUM_PASSPHRASE", PASSPHRASE)
    case = specimen("OSError: merger-plan", printed="merger-plan " * 2000)
    stock(folder, private=case)
    assert found("merger-plan", folder) == [["private"]]
    fa.Archive.write(case, folder / "private.failarium", force=True, passphrase=PASSPHRASE)

    matches = fa.search_cases("merger-plan", folder)

    [index] = cache.rglob("*.sqlite*")
    assert (matches.count, matches.sealed) == (0, 1)
    assert b"merger" not in index.read_bytes()
    assert stat.S_IMODE(index.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "damage", [lambda _: b"no database", lambda data: data[:5000], lambda data: data[:100] * 300]
)
def test_a_corrupt_index_is_made_again(folder, cache, damage):
    expected, read = found("", folder), []
    [index] = cache.rglob("*.sqlite")
    index.write_bytes(damage(index.read_bytes()))

    assert found("", folder) == expected
    assert found("", folder, on_case=lambda path, _: read.append(path)) == expected
    assert read == []


def test_a_search_needs_no_index_that_it_can_write_or_lock(folder, cache):
    cache.write_text("a file, where a folder should be")
    assert found("keyerror", folder) == [["total"]]

    cache.unlink()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(found, ["keyerror"] * 4, [folder] * 4)) == [[["total"]]] * 4

    [index] = cache.rglob("*.sqlite")
    (other := sqlite3.connect(index)).execute("BEGIN EXCLUSIVE")
    assert found("keyerror", folder) == [["total"]]
    other.close()


def test_bad_arguments_are_refused(folder):
    with refused("validation_error", "the folder comes second"):
        fa.search_cases(folder)
    with refused("validation_error", "not a folder"):
        fa.search_cases("", folder / "absent")
    with refused("validation_error", "limit"):
        fa.search_cases("", folder, limit=0)
    with refused("limit_exceeded"):
        fa.search_cases("word " * 1000, folder)


@pytest.mark.slow
def test_the_command_prints_groups_as_text_and_exits_3_with_no_match(folder):
    stock(folder, odd=specimen("OSError: \x1b]0;title\x07"))

    printed = cli("cases", "search", "error", cwd=folder).stdout

    assert printed.startswith("2 cases: exit 1: TimeoutError: no answer after <duration>")
    assert r"OSError: \x1b]0;title\x07" in printed
    assert printed.endswith("Matched 4 of 4 cases, with 3 failures\n")
    assert cli_json("cases", "search", "absent", folder, status=3)["searched"] == 4
