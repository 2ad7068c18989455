"""A program written against any release works with today's code."""

import pytest

from released import surface
from released.cli_surface import cli_surface, commands
from released.mcp_surface import mcp_surface
from released.plugin_surface import plugin_surface
from released.python_surface import python_surface
from released.scenario import STEPS, run_scenario

each_release = pytest.mark.parametrize("release", surface.RELEASES, ids=lambda path: path.name)


@pytest.fixture(scope="module")
def json_keys(tmp_path_factory):
    return run_scenario(tmp_path_factory.mktemp("scenario").resolve())


@pytest.fixture(scope="module")
def mcp_tools(tmp_path_factory):
    return mcp_surface(tmp_path_factory.mktemp("served"))


def assert_kept(recorded, current):
    found = surface.breaks(surface.read(recorded), current)
    if found:
        heading = f"This breaks users of {recorded.parent.name} (see {recorded.name} there):"
        pytest.fail("\n  ".join([heading, *found]), pytrace=False)


def test_there_is_a_release_to_compare_with():
    assert surface.RELEASES


@each_release
def test_no_python_name_or_argument_is_gone_or_stricter(release):
    recorded = release / "python.txt"

    assert_kept(recorded, python_surface(surface.read(recorded)))


@each_release
def test_no_entry_point_or_pytest_setting_is_gone_or_stricter(release):
    assert_kept(release / "plugins.txt", plugin_surface())


@each_release
def test_no_command_or_flag_is_gone_or_stricter(release):
    assert_kept(release / "cli.txt", cli_surface())


@pytest.mark.slow
@each_release
def test_no_json_key_is_gone_or_of_another_type(release, json_keys):
    assert_kept(release / "json.txt", json_keys)


@pytest.mark.slow
@each_release
def test_no_mcp_tool_argument_or_result_key_is_gone_or_stricter(release, mcp_tools):
    assert_kept(release / "mcp.txt", mcp_tools)


def test_the_scenario_runs_every_command_that_prints_an_envelope():
    lines = [f"failarium {line} " for line in STEPS.values()]

    not_run = {
        name for name, _ in commands() if not any(line.startswith(f"{name} ") for line in lines)
    }

    # These speak MCP on standard output, so they have no envelope.
    assert {name for name in not_run if not name.startswith("failarium mcp")} == set()
