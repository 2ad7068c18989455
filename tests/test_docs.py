import os
import re
import runpy
import shutil
import subprocess
import sys

import pytest

from support.tools import REPOSITORY

PAGES = sorted(
    path
    for pattern in ("README.md", "docs/**/*.md", "spec/*.md", "examples/*/README.md")
    for path in REPOSITORY.glob(pattern)
)
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def name(page):
    return str(page.relative_to(REPOSITORY))


def samples(page):
    return [code for language, code in FENCED.findall(page.read_text()) if language == "python"]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(samples, PAGES)), ids=name)
def test_the_python_samples_of_a_page_run_in_order(page, tmp_path):
    shutil.copytree(REPOSITORY / "examples", tmp_path / "examples")
    (tmp_path / "page.py").write_text("\n".join(samples(page)))

    finished = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True)

    assert finished.returncode == 0, finished.stderr.decode()


@pytest.mark.slow
def test_pyright_accepts_the_samples(tmp_path):
    for page in filter(samples, PAGES):
        (tmp_path / f"{page.parent.name}_{page.stem}.py").write_text("\n".join(samples(page)))
    command = [sys.executable, "-m", "pyright", "--pythonpath", sys.executable, tmp_path]
    quiet = {**os.environ, "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # or it looks for a newer version

    finished = subprocess.run(command, env=quiet, capture_output=True, text=True)

    assert finished.returncode == 0, finished.stdout + finished.stderr


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        prose = FENCED.sub("", page.read_text())
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{name(page)}: {path}#{anchor}")

    assert broken == []


def test_the_reference_pages_are_those_of_the_code():
    for page, write in runpy.run_path(REPOSITORY / "docs" / "make_reference.py")["PAGES"].items():
        assert (REPOSITORY / "docs" / page).read_text() == write(), "run docs/make_reference.py"
