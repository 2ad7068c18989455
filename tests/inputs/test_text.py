"""A file is read as UTF-8, UTF-16 or UTF-32, and a byte that is none of them costs only itself."""

import warnings

import pytest

import failarium as fa

WIDE = [f"utf-{bits}-{order}" for bits in (16, 32) for order in ("le", "be")]
FILES = {"café.txt": "private", "main.py": ""}


def captured(project, rules):
    root = project({**FILES, ".failariumignore": rules})
    return set(fa.capture(["true"], root=root).files) - {".failariumignore"}


@pytest.mark.parametrize(
    ("rules", "line"),
    [
        ("café.txt\n".encode() + b"# r\xe9sum\xe9\n", 2),
        (b"\xe9\r\n" + "café.txt\r\n".encode(), 1),
        ("\n\ncafé.txt\n".encode("utf-8-sig") + b"# \xe9", 4),
        ("# notes\ncafé.txt\n".encode("cp1252"), 2),
        ("*.txt\n!café.tx?\n".encode("cp1252"), 2),
        ("café.txt\n".encode("utf-16") + b"#", 2),
    ],
)
def test_an_unreadable_line_is_named_and_lets_no_excluded_file_in(project, rules, line):
    with pytest.warns(fa.FailariumWarning, match=f"line {line} of .*failariumignore"):
        assert captured(project, rules) == {"main.py"}


def test_a_line_that_powershell_appended_to_an_ignore_file_counts(project):
    rules = b"# my rules\n" + "caf*.txt\r\n".encode("utf-16-le")

    assert captured(project, rules) == {"main.py"}


def test_settings_in_cp1252_open_with_a_warning_for_each_line_that_lost_something(project):
    text = '[actions.a]\nrun = "repeat"\ndescription = "déjà vu"\n# é'
    root = project({"failarium.toml": text.encode("cp1252")})

    with pytest.warns(fa.FailariumWarning) as caught:
        action = fa.actions(root)["a"]

    assert (action.run, action.description) == ("repeat", "d\ufffdj\ufffd vu")
    assert [str(warning.message)[:6] for warning in caught] == ["line 3", "line 4"]


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("codec", ["utf-8", *WIDE])
def test_unicode_is_read_without_a_warning(project, codec, mark):
    with warnings.catch_warnings(action="error", category=fa.FailariumWarning):
        assert captured(project, f"{mark}café.txt\n# \ufffd\n".encode(codec)) == {"main.py"}


@pytest.mark.parametrize("codec", WIDE)
def test_a_reduced_file_keeps_its_mark_and_byte_order(codec):
    def fails(files):
        return "字é".encode(codec) in files.get("a.txt", b"")

    result = fa.reduce({"a.txt": "\ufeffone\n字é\ntwo".encode(codec)}, fails, reducer="files")

    assert result.value == {"a.txt": "\ufeff字é".encode(codec)}


def test_broken_utf_16_is_reduced_as_bytes():
    data = "one two".encode("utf-16") + b"!"

    result = fa.reduce({"a.txt": data}, lambda f: b"!" in f.get("a.txt", b""), reducer="files")

    assert result.value == {"a.txt": b"!"}


@pytest.mark.parametrize("codec", WIDE)
def test_a_redacted_file_keeps_its_mark_and_byte_order(codec):
    case = fa.Case(command=["true"], files={"a.txt": "\ufeff字 bob@mail.test".encode(codec)})

    text = fa.share(case, redact=["email"], prove=False).case.files["a.txt"].decode(codec)

    assert text.startswith("\ufeff字 ")
    assert "bob" not in text
