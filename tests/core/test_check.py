"""A capture that checks itself, learns what varies, and says what it withheld."""

import json
import sys

import attrs
import pytest

import failarium as fa
from support.origin import capture_script, origin, replay_script
from support.tools import cli_json, needs

pytestmark = needs("bwrap")


def captured(project, source, **options):
    root = project({"a.py": source})
    return fa.capture([sys.executable, "-S", "a.py"], root=root, check=True, **options)


def notes(case, kind):
    return [note.message for note in case.notes if note.kind == kind]


NOISY = """
import datetime, os, secrets, tempfile, time, uuid
print(datetime.datetime.now().isoformat(), "INFO started as pid", os.getpid())
print(time.strftime("[%H:%M]"), "run", uuid.uuid4(), secrets.token_hex(8), time.time())
print(f"step took {time.perf_counter() % 1:.6f}s, in", tempfile.mkdtemp())
print("total", open("total").read() if os.path.exists("total") else 12999900)
raise ValueError("the bug")
"""


def test_times_durations_and_ids_in_the_output_are_learned_and_stored(project, tmp_path):
    case = captured(project, NOISY)

    stored = fa.Archive.read(fa.Archive.write(case, tmp_path / "a.failarium"))
    kinds = {note.partition(" in the output")[0] for note in notes(case, "varies")}
    assert notes(case, "replays")
    assert kinds == {"a time", "a duration", "an id", "a temporary path"}
    assert (stored.tape.mode, fa.replay(stored).matched) == (None, True)
    other_total = attrs.evolve(stored, files={**stored.files, "total": "13000000"})
    assert not fa.replay(other_total).matched


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("print('total', random.randrange(10**8)); exit(1)", "ends in the same way, but printed"),
        ("raise ValueError(f'short by {random.random()}')", "it ended with"),
        ("raise ValueError(f'held for {random.random()} s')", "ends in the same way, but printed"),
    ],
)
def test_an_amount_or_the_failures_message_is_never_learned(project, source, said):
    with pytest.warns(fa.FailariumWarning, match=f"does not replay: .*{said}"):
        case = captured(project, f"import random; {source}")

    assert (case.varies, fa.replay(case).matched) == ((), False)


def test_a_log_may_leave_a_repeated_time_blank(project):
    source = "import os, time; now = time.strftime('[%X]'); print(now, 'a')\n"
    source += "print(now if os.path.exists('slow') else ' ' * 10, 'b')"
    case = captured(project, source)

    assert fa.replay(attrs.evolve(case, files={**case.files, "slow": ""})).matched


def shop(visit):
    visit.reply(json.dumps({"orders": ["ord_9fKq2LxP", "ord_Zt41mQ8v"]}))


CHARGE = """
import time, uuid
fetch("/charge?at=%d" % time.time(), {"amount": AMOUNT, "idempotency_key": str(uuid.uuid4())})
fetch(f"/uploads/{uuid.uuid4()}", b"data")
"""


@pytest.mark.slow
def test_what_varies_in_a_request_is_learned_and_all_else_still_counts(project):
    with origin(shop) as server:
        case = capture_script(project, CHARGE.replace("AMOUNT", "40"), server.url, check=True)

    assert {"at", "idempotency_key"} < set(case.tape.ignore)
    assert len(server.visits) == 2
    assert fa.replay(case).matched
    assert len(replay_script(case, CHARGE.replace("AMOUNT", "41")).outcome.misses) == 1


@pytest.mark.slow
def test_a_field_is_not_ignored_if_its_name_also_stands_for_data(project):
    source = """
    import uuid
    order = json.load(fetch("/orders"))["orders"][0]
    fetch("/log", {"id": str(uuid.uuid4())})
    fetch("/refund", {"id": order})
    """
    with origin(shop) as server, pytest.warns(fa.FailariumWarning, match="differs in body.id"):
        case = capture_script(project, source, server.url, check=True)

    assert case.tape.ignore == ()


@pytest.mark.slow
def test_what_varies_can_be_ignored_afterwards_by_every_operation(project):
    source = CHARGE.replace("AMOUNT", "40").replace("/uploads/{uuid.uuid4()}", "/a") + "exit(1)"
    source = source.replace("at=%d", "at=%f")  # Two runs may fall in one second.
    with origin(shop) as server:
        case = capture_script(project, source, server.url)
    ignore = ["at", "idempotency_key"]

    assert fa.replay(case).verdict is fa.Verdict.INCONCLUSIVE
    assert fa.replay(case, ignore=ignore).matched
    assert fa.repeat(case, trials=1, ignore=ignore).seen == 1
    assert fa.replay(fa.minimize(case, ignore=ignore, max_calls=3).case).matched
    assert fa.replay(fa.share(case, ignore=ignore, prove=False).case).matched


@pytest.fixture
def home(tmp_path, monkeypatch):
    (folder := tmp_path / "home").mkdir()
    (folder / "cache").write_text("1,299")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("SHOP_TOKEN", "tok-12345678")


CACHE = "os.path.expanduser('~/cache')"


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (f"float(open({CACHE}).read())", "needs .*/home/cache, in the home folder"),
        (f"assert not os.path.exists({CACHE})", "needs something in the home folder"),
        ("int(os.environ['SHOP_TOKEN'][4:]) / 0", "real value of .*SHOP_TOKEN"),
        ("socket.create_connection(('127.0.0.1', PORT)); 1 / 0", "service that was not recorded"),
    ],
)
def test_a_case_that_does_not_replay_is_kept_and_the_reason_is_named(project, home, source, reason):
    with origin(shop) as server, pytest.warns(fa.FailariumWarning, match=reason):
        case = captured(
            project,
            "import os, socket; " + source.replace("PORT", str(server.server_port)),
            secrets=["SHOP_TOKEN"],
        )

    assert (case.expected.exit_code, notes(case, "replays")) == (1, [])


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "replays"), [((), True), (("--no-check",), None)])
def test_the_command_line_checks_unless_it_is_told_not_to(project, tmp_path, flags, replays):
    out, root = tmp_path / "a.failarium", project({})

    data = cli_json("capture", "--root", root, "--out", out, *flags, "--", "date", "+%T.%N")

    assert (data["replays"], fa.replay(out).matched) == (replays, bool(replays))


@pytest.mark.parametrize(
    ("source", "warning"),
    [
        ("os.environ['SHOP_TOKEN']", "names SHOP_TOKEN, which the run was not given"),
        ("os.environ['MODEL']", "names MODEL, which the run was not given"),
        ("open('data/big.csv')", "names data/big.csv, which was left out"),
        ("input()", "end of its standard input"),
    ],
)
def test_capture_warns_of_a_failure_that_is_of_its_own_making(project, home, source, warning):
    root = project({"a.py": f"import os; {source}", ".env": "MODEL=m", "data/big.csv": ""})

    with pytest.warns(fa.FailariumWarning, match=warning):
        fa.capture([sys.executable, "-S", "a.py"], root=root, exclude=["*.csv"])


def test_capture_can_show_the_output(project, capsys):
    case = fa.capture(["sh", "-c", "echo é; echo err >&2"], root=project({}), show_output=True)

    assert tuple(capsys.readouterr()) == ("é\n", "err\n")
    assert case.expected.stdout == "é\n".encode()
