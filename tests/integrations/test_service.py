"""`record` in a service: under `async with`, and with the files that each run began with."""

import asyncio
import os
import random
import runpy
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress

import pytest

import failarium as fa


@pytest.fixture
def keep(tmp_path):
    return tmp_path / "failures"


def failing(keep, root, work=lambda: None):
    """The case of a run that does `work`, and then fails."""
    with suppress(KeyError), fa.record(keep=keep, root=root) as run:
        work()
        raise KeyError
    return run.case


def test_a_kept_case_has_the_files_as_they_were_before_the_run(project, keep):
    root = project({"same.txt": "a", "log.txt": "a", "gone/old.txt": "a"})

    def work():
        (root / "log.txt").write_text("b")
        (root / "new.txt").write_text("b")
        shutil.rmtree(root / "gone")

    first, second = failing(keep, root, work), failing(keep, root)

    assert first.files == {"same.txt": b"a", "log.txt": b"a", "gone/old.txt": b"a"}
    assert second.files == {"same.txt": b"a", "log.txt": b"b", "new.txt": b"b"}


def test_a_change_that_keeps_a_files_size_and_time_is_seen(project, keep):
    root = project({"total.txt": "49"})
    file = root / "total.txt"
    time.sleep(0.05)  # A file that is newer than this is read again in any case.
    failing(keep, root)
    before = file.stat()
    file.write_text("94")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert failing(keep, root).files == {"total.txt": b"94"}


@pytest.mark.parametrize("platform", [sys.platform, "one that tells of no changes"])
def test_after_any_changes_a_run_has_what_a_first_copy_would(
    project, tmp_path, monkeypatch, platform
):
    monkeypatch.setattr(sys, "platform", platform)
    root, choose = project({"a/b": "1", "c": "2"}), random.Random(7).choice
    names = ["a", "c", "a/b", "a/d", "a/b/e", "a/.env", "a/pyvenv.cfg", "f", "f/b"]
    changes = [
        lambda path: path.write_text(choose("123")),
        lambda path: path.rename(root / choose(names)),
        lambda path: path.mkdir(),
        lambda path: path.unlink(),
        lambda path: path.is_file() and path.chmod(0o755),
        lambda path: path.name == "d" and path.symlink_to("../c"),
        shutil.rmtree,
    ]

    def recorded(folder):
        with fa.record(root=folder) as run:
            pass
        return run.case.files, run.case.notes

    for step in range(30):
        for _ in range(3):
            with suppress(OSError):
                choose(changes)(root / choose(names))
        fresh = shutil.copytree(root, tmp_path / str(step), symlinks=True)

        assert recorded(root) == recorded(fresh)
        shutil.rmtree(fresh)


def test_changes_that_come_by_a_side_door_are_seen(project, keep, tmp_path):
    root = project({"a.txt": "1", "b.txt": "1", "c.txt": "1"})
    (tmp_path / "link").hardlink_to(root / "a.txt")
    failing(keep, root), failing(keep, root)

    (tmp_path / "link").write_text("2")
    assert failing(keep, root).files["a.txt"] == b"2"

    with open(root / "b.txt", "wb", 0) as one, open(root / "c.txt", "wb", 0) as other:
        for _ in range(10_000):  # This is more than the kernel will list.
            one.write(b"b"), other.write(b"c")
    (root / "d.txt").write_text("1")
    assert "d.txt" in failing(keep, root).files

    (root / ".failariumignore").write_text("*.txt")
    assert list(failing(keep, root).files) == [".failariumignore"]

    shutil.rmtree(root)
    assert failing(keep, project({"e.txt": "1"})).files == {"e.txt": b"1"}


def test_copying_a_database_leaves_the_hosts_lock_on_it(project, keep):
    root = project({})
    other = "import sqlite3; sqlite3.connect('shop.db', timeout=0).execute('begin immediate')"
    with closing(sqlite3.connect(root / "shop.db", isolation_level=None)) as db:
        db.execute("create table orders(id)")
        db.execute("begin immediate")

        failing(keep, root)
        tried = subprocess.run([sys.executable, "-Sc", other], cwd=root, capture_output=True)

    assert b"database is locked" in tried.stderr


@fa.tool
async def total(order: int) -> str:
    await asyncio.sleep(0)
    return "1,299.00" if order % 2 else "49.00"


def test_tasks_side_by_side_each_keep_their_own_failure(project, keep):
    root = project({"prices.txt": "a"})

    async def answer(order):
        async with fa.record(keep=keep, root=root, files={"order": str(order)}):
            return float(await total(order))

    async def serve():
        return await asyncio.gather(*map(answer, range(6)), return_exceptions=True)

    answers = asyncio.run(serve())
    kept = [error.__notes__[0].split()[-1] for error in answers[1::2]]

    assert answers[::2] == [49.0] * 3
    for order, case in zip((1, 3, 5), map(fa.Archive.read, kept), strict=True):
        assert [e.request.body for e in case.tape] == [b'{"order":%d}' % order]
        assert fa.replay(case, program=lambda case: answer(int(case.files["order"]))).matched
    assert len(list(keep.iterdir())) == 3


class Slow:
    """An adapter that holds up the saving of a case until it is let go."""

    def __init__(self):
        self.reached, self.let_go = threading.Event(), threading.Event()

    def describe(self, request, response):
        self.reached.set()
        assert self.let_go.wait(30)


@pytest.mark.parametrize("cancelled", [False, True])
def test_the_loop_goes_on_while_a_case_is_saved_and_cancelling_loses_nothing(keep, cancelled):
    slow = Slow()

    async def answer():
        async with fa.record(keep=keep, adapters=[slow]):
            float(await total(1))

    async def serve():
        task = asyncio.create_task(answer())
        while not slow.reached.is_set():
            await asyncio.sleep(0.001)
        if cancelled:
            task.cancel()
        slow.let_go.set()
        return await asyncio.gather(task, return_exceptions=True)

    [error] = asyncio.run(serve())

    assert type(error) is (asyncio.CancelledError if cancelled else ValueError)
    assert len(list(keep.iterdir())) == 1


def test_a_run_that_was_kept_away_from_its_root_replays_as_a_command(project, keep):
    root = project(
        {"job.py": "def run():\n    raise KeyError(7)\nif __name__ == '__main__': run()"}
    )
    run = runpy.run_path(str(root / "job.py"))["run"]

    with (
        suppress(KeyError),
        fa.record(keep=keep, root=root, command=[sys.executable, "job.py"]) as kept,
    ):
        run()

    assert fa.replay(kept.case).matched
    assert "pytest" in kept.case.machine.needs
