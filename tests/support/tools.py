"""The command line as a user runs it, and what tests need from the machine."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import failarium as fa

REPOSITORY = Path(__file__).parents[2]
NODE_MODULES = REPOSITORY / "tests" / "node" / "node_modules"
STRANDS = REPOSITORY / "tests/integrations/real/strands/.venv/bin/python"
"""The Python in which real/install.sh has installed Strands."""
OFFLINE = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
"""Before a command, this leaves it only loopback."""
REFERENCE_VECTORS = REPOSITORY.parent / "shared" / "vectors"


def cli(*arguments, **options):
    """Run `failarium`, and give the finished process with its output as text."""
    command = [sys.executable, "-m", "failarium", *map(os.fspath, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def cli_json(*arguments, status=0, **options):
    """The envelope's data, or its error, from a command that must exit with `status`."""
    finished = cli("--json", *arguments, **options)
    assert finished.returncode == status, finished.stdout + finished.stderr
    envelope = json.loads(finished.stdout)
    return envelope["data"] if envelope["ok"] else envelope["error"]


@contextlib.contextmanager
def refused(code, match=None):
    """Expect a `FailariumError` with this code."""
    with pytest.raises(fa.FailariumError, match=match) as caught:
        yield caught
    assert caught.value.code == code, caught.value


def needs(program):
    """Skip a test where an outside program is missing, except in CI, where it must run."""
    missing = shutil.which(program) is None and not os.environ.get("CI")
    return pytest.mark.skipif(missing, reason=f"{program} is not installed")


needs_node_modules = pytest.mark.skipif(
    not NODE_MODULES.is_dir() and not os.environ.get("CI"), reason="run `npm install` in tests/node"
)
needs_reference_vectors = pytest.mark.skipif(
    not REFERENCE_VECTORS.is_dir(),
    reason="the reference tools' vectors are not beside the checkout",
)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def alive(pid):
    """Whether a process still runs. A zombie does not."""
    listed = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return listed.stdout.strip()[:1] not in ("", "Z")
