import os
import shutil
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

_OUTSIDE_WORLD = ("_API_KEY", "_AUTH_TOKEN", "_BASE_URL", "_API_BASE", "_PROXY", "OLLAMA_HOST")
_HOST_SETTINGS = ("FAILARIUM_", "GITHUB_", "ANTHROPIC_", "OPENAI_", "AWS_", "CLAUDE", "PYTHONPATH")


def pytest_configure():
    """No test sees a real key, provider or proxy, and none sends telemetry."""
    for name in list(os.environ):
        if name.upper().endswith(_OUTSIDE_WORLD) or name.startswith(_HOST_SETTINGS):
            del os.environ[name]
    os.environ.update(
        AWS_CONFIG_FILE=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        DO_NOT_TRACK="1",
        LANGSMITH_TRACING="false",
        OPENAI_AGENTS_DISABLE_TRACING="1",
        PYDANTIC_AI_NO_VERSION_CHECK="1",
    )
    # A shell's background job ignores Ctrl-C, and so would every process that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each child compiles the library anew
    # `python` and `failarium` in a command mean the ones under test.
    os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]


@pytest.fixture
def project(tmp_path):
    """Makes a folder from a mapping of paths to text or bytes."""

    def make(files, name="project"):
        root = tmp_path / name
        root.mkdir(exist_ok=True)
        for path, content in files.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(content.encode() if isinstance(content, str) else content)
        return root

    return make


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
