import html
import re
import shutil

import pytest

import failarium as fa


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Where search indexes go."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def chromium():
    """For one module only: while Playwright is open, its event loop runs in this thread."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def tab(chromium):
    """A page that must end with no error, no refusal by its policy and no dialog."""
    page, trouble = chromium.new_page(), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    yield page
    page.close()
    assert trouble == []


@pytest.fixture
def words(tmp_path):
    """The text of a case's page."""

    def read(case, **options):
        page = fa.report(case, tmp_path / "page.html", force=True, **options).read_text()
        body = re.sub("</?mark>", "", page.partition("<body>")[2])
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())

    return read
