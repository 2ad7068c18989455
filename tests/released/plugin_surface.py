"""What installing the package registers: its entry points, and its additions to pytest."""

from importlib import metadata
from unittest import mock

import pytest

from released.python_surface import Walk
from released.surface import accepts_choice


def plugin_surface():
    walk = Walk()
    surface = {}
    for entry in metadata.distribution("failarium").entry_points:
        name = f"{entry.group} {entry.name}"
        surface[name] = set()
        if entry.group == "failarium.faults":
            # The arguments of a fault action are the options that a plan may give it.
            walk.add_constructor(name, entry.load())
        if entry.group == "pytest11":
            surface |= _pytest_surface(entry.load())
    return {**surface, **walk.surface}


def _pytest_surface(plugin):
    # pytest has no public way to list what one plugin adds, so stand-ins note the plugin's calls.
    parser = mock.Mock()
    parser.getgroup.return_value = parser
    plugin.pytest_addoption(parser)
    config = mock.Mock(**{"getoption.return_value": None, "getini.return_value": None})
    plugin.pytest_configure(config)

    surface = {}
    for call in parser.addoption.call_args_list:
        for spelling in call.args:
            surface[f"pytest {spelling}"] = _option_traits(**call.kwargs)
    for call in parser.addini.call_args_list:
        surface[f"pytest ini {call.args[0]}"] = {f"type {call.kwargs.get('type', 'string')}"}
    for call in config.addinivalue_line.call_args_list:
        section, line = call.args
        name = line.partition(":")[0].partition("(")[0]
        surface[f"pytest {section} {name}"] = set()
    fixture_type = type(pytest.fixture(lambda: None))
    for member in vars(plugin).values():
        if isinstance(member, fixture_type):
            surface[f"pytest fixture {member.name}"] = set()
    return surface


def _option_traits(action="store", choices=(), **_):
    if action in ("store_true", "store_false"):
        return {"flag"}
    traits = set(map(accepts_choice, choices)) or {"accepts string"}
    if action == "append":
        traits.add("repeatable")
    return traits
