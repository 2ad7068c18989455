import base64
import json
import re
from urllib.parse import quote

import pytest

import failarium as fa
from support import archives
from support.origin import origin
from support.tools import cli_json, needs, refused

TOKEN = 'p@ss/w0rd "long" + odd'
KEY = "sk-proj-" + "a1B2" * 12


def stored(case, tmp_path):
    path = fa.Archive.write(case, tmp_path / "case.failarium")
    return b"".join(name.encode() + data for name, data in archives.members(path).items())


def said(case):
    return "\n".join(note.message for note in case.notes if note.kind == "secret")


@pytest.mark.slow
def test_a_secret_reaches_the_real_run_but_no_part_of_the_archive(project, tmp_path, monkeypatch):
    monkeypatch.setenv("DB_TOKEN", TOKEN)
    monkeypatch.setenv("DB_URL", f"db://me:{quote(TOKEN, safe='')}@host")
    script = (
        "import base64, json, os, sys\n"
        "token = os.environ['DB_TOKEN']\n"
        "assert token == json.load(open('config.json')) == sys.argv[1] == sys.stdin.read()\n"
        "assert token == open('wide.txt', encoding='utf-16').read()\n"
        "print(token, base64.b64encode(token.encode()).decode(), os.environ['DB_URL'])\n"
        "sys.exit(json.dumps(token))"
    )
    files = {
        "task.py": script,
        "config.json": json.dumps(TOKEN),
        "wide.txt": TOKEN.encode("utf-16"),
    }

    case = fa.capture(
        ["python", "task.py", TOKEN],
        root=project(files),
        env=["DB_*"],
        secrets=["DB_TOKEN"],
        stdin=TOKEN,
        description=f"fails with {TOKEN}",
    )
    monkeypatch.delenv("DB_TOKEN")

    assert case.expected.stderr == b'"failarium-secret-DB_TOKEN"\n'
    everything = stored(case, tmp_path)
    for trace in (b"w0rd", "w0rd".encode("utf-16-le"), base64.b64encode(TOKEN.encode())):
        assert trace not in everything
    assert (case.secrets, list(case.env)) == (("DB_TOKEN",), ["DB_URL"])
    assert "config.json" in said(case)
    assert "the output" in said(case)
    assert fa.replay(case).matched


@pytest.mark.slow
def test_a_secret_is_found_wherever_a_read_happens_to_end(project, monkeypatch):
    monkeypatch.setenv("DB_TOKEN", TOKEN)
    root = project({"big.txt": "." * ((1 << 20) - 5) + TOKEN + f" {TOKEN} {KEY}" * 20_000})

    case = fa.capture(["cat", "big.txt"], root=root, secrets=["DB_TOKEN"])

    assert case.files["big.txt"] == case.expected.stdout
    assert set(case.expected.stdout.lstrip(b".").split()) == {
        b"failarium-secret-DB_TOKEN",
        b"failarium-secret-openai-key",
    }


def test_credentials_are_withheld_without_being_named(project, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-provider-key")
    monkeypatch.setenv("APP_PASSWORD", "correct horse")
    monkeypatch.setenv("APP_MAX_TOKENS", "4096")
    command = ["sh", "-c", "echo $OPENAI_API_KEY $APP_PASSWORD $APP_MAX_TOKENS; cat notes.txt"]

    case = fa.capture(command, root=project({"notes.txt": f"key: {KEY}"}), env=["APP_*"])

    assert (case.secrets, case.env) == (
        ("APP_PASSWORD", "OPENAI_API_KEY"),
        {"APP_MAX_TOKENS": "4096"},
    )
    everything = stored(case, tmp_path)
    assert not any(value.encode() in everything for value in ("dummy-prov", "horse", KEY))
    assert "(openai-key) was removed from the output, notes.txt" in said(case)
    assert fa.replay(case).matched


def test_a_secret_in_a_files_name_is_withheld(project, tmp_path, monkeypatch):
    monkeypatch.setenv("ID", "s3cr3t-id")

    case = fa.capture(
        ["sh", "-c", "cat cache/$ID"], root=project({"cache/s3cr3t-id": "hit"}), secrets=["ID"]
    )

    assert b"s3cr3t" not in stored(case, tmp_path)
    assert fa.replay(case).matched


@pytest.mark.parametrize(
    ("value", "options"), [("abc", {}), (TOKEN, {"predicate": fa.stdout_contains(TOKEN)})]
)
def test_a_secret_that_cannot_be_kept_out_is_an_error_that_does_not_show_it(
    project, monkeypatch, value, options
):
    monkeypatch.setenv("PIN", value)

    with refused("validation_error", "secret") as caught:
        fa.capture(["sh", "-c", "echo $PIN"], root=project({}), secrets=["PIN"], **options)

    assert value not in str(caught.value)


@pytest.mark.parametrize("before", ["", "u", "u:"])
def test_a_secret_inside_longer_base64_is_withheld_and_the_rest_decodes(
    project, monkeypatch, before
):
    monkeypatch.setenv("DB_TOKEN", TOKEN + "\n")
    root = project({"auth": base64.b64encode(f"{before}{TOKEN} and so on".encode()), "bare": TOKEN})

    case = fa.capture(["true"], root=root, secrets=["DB_TOKEN"], traffic=False)

    decoded = base64.b64decode(case.files["auth"], validate=True).decode()
    assert re.fullmatch(f"{before}.ailarium-secret-DB_TOKE.{{1,3}} and so on", decoded)
    assert case.files["bare"] == b"failarium-secret-DB_TOKEN"


def test_a_word_that_stands_in_for_a_providers_key_is_not_cut_out_of_the_program(
    project, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "ollama")
    root = project({"ollama.sh": "echo ollama"})

    case = fa.capture(["sh", "ollama.sh"], root=root)

    assert (dict(case.files), case.secrets) == ({"ollama.sh": b"echo ollama"}, ("OPENAI_API_KEY",))
    assert "too short to search for" in said(case)
    with refused("validation_error", "ordinary text"):
        fa.capture(["true"], root=root, secrets=["OPENAI_API_KEY"])


@needs("curl")
def test_a_base_url_with_a_password_reaches_the_run_and_not_the_case(project, monkeypatch):
    command = ["sh", "-c", "curl -s $OPENAI_BASE_URL/models"]
    with origin(lambda visit: visit.reply("listed")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url.replace("//", "//me:w0rd@"))
        case = fa.capture(command, root=project({}))

    assert case.expected.stdout == b"listed"
    assert "w0rd" not in repr([case.tape.base_urls, case.tape.exchanges, case.env])
    assert fa.replay(case).matched


def test_a_password_in_a_selected_url_is_pointed_out(project, monkeypatch):
    monkeypatch.setenv("DB_URL", "db://me:w0rd@host")

    with pytest.warns(fa.FailariumWarning, match="--secret DB_URL"):
        fa.capture(["true"], root=project({}), env=["DB_*"])


@pytest.mark.slow
def test_a_secret_in_an_exclusion_is_withheld_by_the_command_too(project, monkeypatch):
    monkeypatch.setenv("ID", "s3cr3t-id")
    root = project({})
    options = ["--out", "bug.zip", "--secret", "ID", "--exclude", "cache/s3cr3t-id"]

    cli_json("capture", *options, "--", "true", cwd=root)

    assert fa.Archive.read(root / "bug.zip").exclude == ("cache/failarium-secret-ID",)
