import html
import re

import pytest

import failarium as fa


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Where search indexes go."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def words(tmp_path):
    """The text of a case's page."""

    def read(case, **options):
        page = fa.report(case, tmp_path / "page.html", force=True, **options).read_text()
        body = re.sub("</?mark>", "", page.partition("<body>")[2])
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())

    return read
