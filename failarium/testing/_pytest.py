"""The pytest plugin. It loads in every pytest run, so it imports nothing until it is asked for."""

import os
import warnings
from collections.abc import Iterator

import pytest

import failarium as fa

_MARK = "failarium"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("failarium")
    group.addoption(
        "--failarium-cases",
        action="append",
        metavar="DIR",
        help="Run each case in this folder as a test.",
    )
    group.addoption(
        "--failarium-expect",
        choices=["fixed", "reproduced"],
        default="fixed",
        help="A case passes if today's source no longer fails (fixed), or if it still replays.",
    )
    group.addoption(
        "--failarium-save", metavar="DIR", help="Save a case for each failing test in this folder."
    )
    group.addoption("--failarium-isolate", action="store_true", help="Run each case in a sandbox.")
    group.addoption(
        "--failarium-finish",
        action="store_true",
        help="Past the end of a case's tape, close the conversation with a stand-in answer.",
    )
    parser.addini("failarium_cases", "Folders of cases to run as tests.", type="paths")
    parser.addini("failarium_root", "Where the cases' source is, from rootdir.", default=".")
    parser.addini("failarium_trials", "How many times each case is run.", default="1")
    parser.addini("failarium_sources", "Globs of more files that are source.", type="args")
    parser.addini("failarium_inputs", "Globs of files that a case keeps as its own.", type="args")
    parser.addini("failarium_env", "Variables that a saved case stores.", type="args")
    parser.addini("failarium_secrets", "Variables that a saved case withholds.", type="args")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{_MARK}(path, **options): answer the test's requests from this case's traffic"
    )
    # A saved case runs pytest with the project's settings, and must not start all this again.
    if "FAILARIUM_CASE_ROOT" in os.environ:
        return
    if config.getoption("failarium_cases") or config.getini("failarium_cases"):
        from failarium.testing._regressions import Regressions

        config.pluginmanager.register(Regressions(config))
    if config.getoption("failarium_save"):
        from failarium.testing._saving import Saving

        config.pluginmanager.register(Saving(config))


def pytest_itemcollected(item: pytest.Item) -> None:
    """The mark alone is enough, or a test that forgot the fixture would reach real servers."""
    if item.get_closest_marker(_MARK) and isinstance(item, pytest.Function):
        others = [name for name in item.fixturenames if name != "failarium_playback"]
        item.fixturenames = ["failarium_playback", *others]


@pytest.fixture
def failarium_playback(request: pytest.FixtureRequest) -> Iterator["fa.Case"]:
    """The case that the test's `failarium` mark names, whose traffic answers its requests."""
    mark = request.node.get_closest_marker(_MARK)
    if mark is None or len(mark.args) != 1:
        pytest.fail(f'name one case, as in @pytest.mark.{_MARK}("bug.failarium")', pytrace=False)
    case = fa.Archive.read(request.path.parent / mark.args[0])
    playback = fa.playback(case, **mark.kwargs)
    played = playback.__enter__()
    yield case
    with warnings.catch_warnings(action="ignore", category=fa.FailariumWarning):
        playback.__exit__(None, None, None)
    if misses := played.traffic.misses:
        lines = [f"{mark.args[0]} had no answer for:", *map(str, misses)]
        pytest.fail("\n  ".join(lines), pytrace=False)
