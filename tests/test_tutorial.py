"""The tutorial and the how-tos, typed into one shell. What they show must be what is printed."""

import re
import shutil
import subprocess

import pytest

from support.tools import OFFLINE, REPOSITORY, needs

CONSOLE = re.compile(r"^```console\n(.*?)^```$", re.MULTILINE | re.DOTALL)
END_OF_OUTPUT = "--- end of output ---"


def steps(page):
    """Each command of a page, with the lines that it is shown to print."""
    for block in CONSOLE.findall((REPOSITORY / page).read_text()):
        for step in block.split("$ ")[1:]:
            command, *shown = step.splitlines()
            yield command, shown


def steady(line):
    """A line without its padding, sizes, times and hashes."""
    return re.sub(r"[\d.]+ ?(?:kB|bytes|s)\b|\b[0-9a-f]{12}\b", "N", " ".join(line.split()))


def test_the_readme_shows_only_what_the_tutorial_does():
    tutorial = dict(steps("docs/tutorial.md"))

    for command, shown in steps("README.md"):
        assert set(shown) <= set(tutorial[command]), command


@pytest.mark.slow
@pytest.mark.timeout(900)
@needs("bwrap")
def test_each_command_prints_what_the_page_shows(tmp_path):
    shutil.copytree(REPOSITORY / "examples", tmp_path / "examples")
    typed = [*steps("docs/tutorial.md"), *steps("docs/how-to.md")]
    script = "".join(f"{command}\necho '{END_OF_OUTPUT}'\n" for command, _ in typed)

    shell = [*OFFLINE, "bash", "-c", f"exec 2>&1; trap 'kill $(jobs -p)' EXIT\n{script}"]
    finished = subprocess.run(shell, cwd=tmp_path, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)

    *outputs, _ = finished.stdout.decode().split(END_OF_OUTPUT)
    for (command, shown), printed in zip(typed, outputs, strict=True):
        assert set(map(steady, shown)) <= set(map(steady, printed.splitlines())), printed
        assert "error: " not in printed, command
