import hashlib
import json
import os
import subprocess
import sys

import attrs
import pytest

import failarium as fa
from failarium._model.faults import Fault
from support import archives, bundles
from support.origin import capture_script, origin
from support.tools import cli, cli_json, needs, refused

EMAIL, CARD = "ada.lovelace@mail.test", "4111 1111 1111 1111"
TASK = """
import json, os
order = json.load(open("order.json"))
print("customer", order["email"], "of", order["company"])
assert "@" in order["email"] and os.environ["REGION"]
raise ValueError(f"cannot refund {order['email']}")
"""
FILES = {
    "task.py": TASK,
    "order.json": json.dumps({"email": EMAIL, "company": "Acme Café", "card": CARD}),
    "exports/customers.csv": "bob@mail.test\n",
}


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    fa.extract(fa.Case(command=["x"], files=FILES), root)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REGION", "north-east")
        return fa.capture([sys.executable, "-S", "task.py"], root=root, env=["REGION"])


def stored(case, tmp_path):
    """All that an archive of the case holds, unpacked."""
    read = fa.Archive.read(path := fa.Archive.write(case, tmp_path / "stored", force=True))
    traffic = [f"{e.request}{e.request.body}{e.response}{e.response.body}" for e in read.tape]
    return b"".join(archives.members(path).values()) + "".join(traffic).encode()


def found(text):
    shared = fa.share(fa.Case(command=["true"], files={"f": text}), prove=False)
    return [finding.kind for finding in shared.findings]


def test_the_manifest_lists_each_part_and_masks_what_it_finds(case):
    shared = fa.share(case, prove=False)

    items = {item.id: item for item in shared.items}
    files = [f"file:{path}" for path in sorted(FILES)]
    assert list(items) == ["command", *files, "env:REGION", "stdout", "stderr", "name", "machine"]
    order = FILES["order.json"].encode()
    assert items["file:order.json"].size == len(order)
    assert items["file:order.json"].sha256 == hashlib.sha256(order).hexdigest()
    assert items["stdout"].sha256 == hashlib.sha256(case.expected.stdout).hexdigest()
    card, email = items["file:order.json"].findings
    assert [(f.kind, f.masked) for f in (card, email)] == [("card", "4***11"), ("email", "a***st")]
    assert email in items["stderr"].findings
    assert (items["env:REGION"].status, shared.proof, shared.still_fails) == (
        ("name only", None, False)
    )


def test_sharing_knows_every_field_of_a_case():
    """A new field would leave unlisted. Add it to the walk in `_cases/walk.py`, then here."""
    assert {field.name for field in attrs.fields(fa.Case)} == {
        *("command", "files", "env", "secrets", "requires", "stdin", "cwd", "timeout", "tape"),
        *("expected", "predicate", "checkpoint", "name", "description", "fixed_env", "runtimes"),
        *("machine", "captured_at", "faults", "rules", "minimization", "notes", "_as_read"),
        *("exclude", "recording", "varies", "parent"),
    }
    tape = {"exchanges", "mode", "base_urls", "ignore", "adapters", "notes"}
    assert {field.name for field in attrs.fields(fa.Tape)} == tape


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('"to:\\nbob+tag@mail.test"', "email"),
        ("/find?to=bob%40mail.test", "email"),
        ("name,email\r\njosé,josé@mail.test\r\n".encode("utf-16"), "email"),
        ("caf\xe9 bob@mail.test".encode("cp1252"), "email"),
        (b" " * ((1 << 20) - 12) + b"bob@mail.test ", "email"),
        ("call +44 20 7946 0958 now", "phone"),
        ("(202) 555-0143", "phone"),
        ('{"card": 4111111111111111}', "card"),
        ("pay GB82 WEST 1234 5698 7654 32.", "iban"),
        ("078-05-1120", "ssn"),
        ("from 93.184.216.34", "ip-address"),
        ('File "/home/ada/app.py"', "user-name"),
        ('{"db_password": "hunter2-x"}', "password"),
        ("export DB_PASSWORD=hunter2-x\r\n", "password"),
        ("postgres://app:hunter2@localhost/db", "password"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_what_looks_sensitive_is_found_and_can_be_replaced(text, kind):
    original = fa.Case(command=["true"], files={"f": text})

    shared = fa.share(original, redact=[kind], prove=False)

    assert found(text) == [finding.kind for finding in shared.redacted] == [kind]
    assert shared.findings == ()
    assert shared.case.files["f"] != original.files["f"]
    assert shared.case.files["f"][:2] == original.files["f"][:2] or kind in ("ssn", "phone")


def test_ordinary_code_and_data_raise_no_alarm():
    text = """
        password = os.environ["PASSWORD"]
        token: Optional[str]
        token=self.token,
        api_key = "${API_KEY}"
        git@github.com:a/b.git icon@2x.png pkg@1.2.3 @decorator.name 127.0.0.1 10.0.0.1
        [0.4111111111111111, +0.12345678901] 4111111111111112 2026-01-02 10:00:00 +0100
    """
    assert found(text) == []


def test_a_redacted_copy_holds_none_of_it_and_still_fails(case, tmp_path):
    shared = fa.share(
        case, env=["*"], leave_out=["exports/"], redact=["all"], redact_text=["Acme Café"]
    )

    assert shared.still_fails
    assert fa.replay(shared.case).matched
    assert json.loads(shared.case.files["order.json"]) == {
        "email": "person1@example.invalid",
        "company": "failarium-secret-text-1",
        "card": "4000 0000 0000 0010",
    }
    assert not any(word in stored(shared.case, tmp_path) for word in (b"mail.test", b"Acme"))
    assert [i.id for i in shared.items if i.status == "left out"] == ["file:exports/customers.csv"]


def test_one_finding_or_a_pattern_can_be_chosen():
    original = fa.Case(command=["true"], files={"f": "ann@a.test bob@b.test id=C-17 id=C-17 C-18"})
    ann = next(f for f in fa.share(original, prove=False).findings if f.masked[0] == "a")

    shared = fa.share(original, redact=[ann.id], redact_matches=[r"id=(C-\d+)"], prove=False)

    assert shared.case.files["f"] == (
        b"person1@example.invalid bob@b.test id=redacted1 id=redacted1 C-18"
    )


def test_a_password_is_replaced_where_nothing_marks_it_too():
    original = fa.Case(command=["login", "hunter2-x"], files={"f": 'password = "hunter2-x"'})

    shared = fa.share(original, redact=["password"], prove=False)

    assert shared.case.command == ("login", "failarium-secret-password-1")


def test_a_variable_left_out_is_a_named_prerequisite(case, tmp_path, monkeypatch):
    shared = fa.share(case)

    assert shared.still_fails
    assert b"north-east" not in stored(shared.case, tmp_path)
    received = fa.Archive.read(tmp_path / "stored")
    with refused("unavailable", "REGION"):
        fa.replay(received)
    monkeypatch.setenv("REGION", "south")
    assert fa.replay(received).matched


@needs("bwrap")
def test_an_isolated_case_gets_a_variable_only_with_consent(monkeypatch):
    asking = fa.Case(command=["printenv", "MINE"], requires=["MINE"])
    monkeypatch.setenv("MINE", "private")

    with refused("unavailable", "FAILARIUM_SANDBOX_ENV=MINE"):
        fa.replay(asking, isolate=True)
    monkeypatch.setenv("FAILARIUM_SANDBOX_ENV", "OTHER,MINE")
    assert fa.replay(asking, isolate=True).outcome.stdout == b"private\n"


def test_a_value_that_also_stands_elsewhere_is_pointed_out(project, monkeypatch, tmp_path):
    monkeypatch.setenv("TENANT", "acme-corp")
    printing = fa.capture(["printenv", "TENANT"], root=project({"a": ""}), env=["TENANT"])

    with pytest.warns(fa.FailariumWarning, match="TENANT .* stands in stdout"):
        fa.share(printing, prove=False)
    shared = fa.share(printing, redact=["env:TENANT"])

    assert (shared.still_fails, shared.case.requires) == (True, ())
    assert b"acme-corp" not in stored(shared.case, tmp_path)


@pytest.mark.parametrize(
    ("streams", "predicate"),
    [(["stdout"], fa.same_failure()), (["stdout", "stderr"], fa.exit_code(1))],
)
def test_without_its_output_a_copy_still_knows_its_failure(case, streams, predicate):
    shared = fa.share(case, env=["REGION"], leave_out=streams)

    assert (shared.still_fails, shared.case.predicate) == (True, predicate)
    assert shared.case.expected.stdout == b""
    assert fa.replay(shared.case).matched


@pytest.mark.slow
def test_a_copy_that_fails_otherwise_is_not_proven(case):
    shared = fa.share(case, leave_out=["order.json", "stderr"])

    assert (shared.still_fails, shared.proof.outcome.exit_code) == (False, 1)


def test_a_case_that_exits_0_must_keep_its_exact_output(project):
    root = project({"a": "wrong\n", "b": "last line\n"})
    wrong = fa.capture(["sh", "-c", "cat *"], root=root)

    assert not fa.share(wrong, leave_out=["a"]).still_fails
    with refused("validation_error", "exits 0"):
        fa.share(wrong, leave_out=["stdout"])


def test_a_stored_predicate_is_redacted_too(case, tmp_path):
    judged = attrs.evolve(case, predicate=fa.stdout_contains(EMAIL) & case.failure())

    shared = fa.share(judged, redact=["email"])

    assert shared.still_fails
    assert b"mail.test" not in stored(shared.case, tmp_path)


def test_faults_are_listed_redacted_and_left_out():
    setting = {"operation": "set", "path": "$.to", "value": EMAIL}
    faults = [Fault(id="wrong-recipient", mutations=[setting]), Fault(id="down", status=503)]
    stressed = fa.Case(command=["true"], faults=faults)

    shared = fa.share(stressed, leave_out=["fault:down"], redact=["email"], prove=False)

    redacted = {**setting, "value": "person1@example.invalid"}
    assert shared.case.faults == (Fault(id="wrong-recipient", mutations=[redacted]),)
    assert "fault:wrong-recipient" in [item.id for item in shared.items]


@pytest.mark.slow
def test_traffic_is_listed_left_out_and_redacted(project, tmp_path):
    def respond(visit):
        visit.stream(headers=[("X-Account", "account-77")])
        for piece in ("Write to ada.love", "lace@mail", ".test today"):
            visit.chunk(f"data: {json.dumps({'text': piece})}\n\n")
        visit.chunk("")

    with origin(respond) as model, origin(lambda visit: visit.reply("internal")) as metrics:
        source = f"""
            import contextlib
            with contextlib.suppress(OSError):
                os.path.exists("metrics") and urllib.request.urlopen(open("metrics").read())
            events = fetch("/ask?who=ada.lovelace%40mail.test", {{"about": "{EMAIL}"}}).read()
            sys.exit("".join(json.loads(e[6:])["text"] for e in events.split(b"\\n\\n")[:-1]))
        """
        case = capture_script(project, source, model.url, {"metrics": metrics.url})
    hosts = [f"host:{server.url.removeprefix('http://')}" for server in (model, metrics)]
    items = {item.id: item for item in fa.share(case, prove=False).items}

    shared = fa.share(case, leave_out=[hosts[1], "metrics", "header:X-*"], redact=["email"])

    assert [[f.kind for f in items[host].findings] for host in hosts] == [["email"], []]
    assert items["header:x-account"].size == len("account-77")
    assert shared.still_fails
    assert shared.proof.outcome.stderr == b"Write to person1@example.invalid today\n"
    held = stored(shared.case, tmp_path)
    assert not any(word in held for word in (b"ada.love", b"account-77", b"internal"))


def test_what_another_writer_added_does_not_leave_unseen(case, tmp_path):
    path = fa.Archive.write(case, tmp_path / "theirs")
    archives.edit_manifest(path, lambda manifest: manifest.update(owner="private-note"))

    shared = fa.share(fa.Archive.read(path), env=["*"], prove=False)

    assert b"private-note" not in stored(shared.case, tmp_path)


@pytest.mark.parametrize(
    "choice",
    [
        {"leave_out": ["custmers.csv"]},
        {"leave_out": ["host:nowhere"]},
        {"leave_out": ["command"]},
        {"leave_out": "stdout"},
        {"redact": ["emails"]},
        {"redact_text": ["ab"]},
        {"redact_matches": ["("]},
        {"env": ["REGOIN"]},
    ],
)
def test_a_choice_that_would_do_nothing_is_refused(case, choice):
    with refused("validation_error"):
        fa.share(case, **choice)


def test_an_exported_folder_replays_with_a_shell_alone_and_keeps_text_as_text(tmp_path):
    hostile = "it's $(touch pwned) `touch pwned` \\ \"\n# <b>\x1b"
    script = 'printf "%s|" "$1" "$2" "$ODD" "$NEEDED" "$LEAK"; cat - "$3"; touch new; exit 7'
    case = fa.Case(
        command=["/elsewhere/sh", "-c", script, "sh", hostile, "", "<FAILARIUM_CASE_ROOT>/data"],
        files={"data": "file"},
        env={"ODD": hostile},
        requires=["NEEDED"],
        stdin="input ",
        cwd="a b",
        description=hostile,
    )
    folder = fa.export(case, tmp_path / "my export")

    def run(**env):
        env = {"PATH": os.defpath, "LEAK": "x", **env}
        command = ["sh", folder / "replay.sh"]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    assert (run().returncode, run().stderr[:16]) == (2, "Set NEEDED first")
    finished = run(NEEDED="given")
    assert (finished.returncode, finished.stdout) == (7, f"{hostile}||{hostile}|given||input file")
    assert not [*tmp_path.rglob("pwned"), *tmp_path.rglob("new")]
    assert "\n    # <b>\\x1b\n" in (folder / "README.md").read_text()


@pytest.mark.slow
def test_an_exported_case_with_traffic_says_that_it_needs_failarium(project, tmp_path):
    with origin(lambda visit: visit.reply("answer")) as server:
        case = capture_script(project, "sys.exit(fetch('/').read())", server.url)
    folder = fa.export(case, tmp_path / "out")
    tools = project({}, "tools")
    (tools / "dirname").symlink_to("/usr/bin/dirname")

    alone = subprocess.run(folder / "replay.sh", env={"PATH": tools}, capture_output=True)

    assert (alone.returncode, b"cannot run without Failarium" in alone.stderr) == (2, True)
    assert json.loads((folder / "traffic.jsonl").read_text())["response"] == "answer"
    assert subprocess.run(folder / "replay.sh", capture_output=True).stdout.startswith(b"Matched")


@pytest.mark.slow
@needs("bwrap")
def test_the_command_shows_then_proves_and_seals_or_writes_nothing(case, tmp_path):
    path, out = fa.Archive.write(case, tmp_path / "bug.failarium"), tmp_path / "bug.bundle"
    env = {**os.environ, "FAILARIUM_PASSPHRASE": bundles.PASSPHRASE}

    shown = cli("share", path).stdout
    broken = cli_json("share", path, "--out", out, "--leave-out", "*.json", status=3, env=env)
    assert (broken["output"], list(tmp_path.iterdir())) == (None, [path])
    data = cli_json("share", path, "--out", out, "--redact", "all", env=env)

    assert "a***st" in shown
    assert not any(value in shown for value in (EMAIL, CARD, "north-east"))
    assert (data["still_fails"], data["isolated"], data["sealed"]) == (True, True, True)
    assert fa.Archive.read(out, passphrase=bundles.PASSPHRASE).requires == ("REGION",)
