"""The command line's surface: commands, the spellings of their options, and their arguments."""

import click

from failarium._cli import cli
from released.surface import accepts_choice


def commands(name="failarium", command=cli, parent=None):
    """Yield the full name, and the click context, of each command and group."""
    context = click.Context(command, parent=parent, **command.context_settings)
    yield name, context
    if isinstance(command, click.Group):
        for inner in command.list_commands(context):
            yield from commands(f"{name} {inner}", command.get_command(context, inner), context)


def cli_surface():
    surface = {}
    for name, context in commands():
        command = context.command
        needs_subcommand = isinstance(command, click.Group) and not command.invoke_without_command
        surface[name] = set() if needs_subcommand else {"runs"}
        parameters = command.get_params(context)
        arguments = [each for each in parameters if isinstance(each, click.Argument)]
        # A user never types an argument's name, so it is known by its position.
        for position, argument in enumerate(arguments):
            surface[f"{name} <{position}>"] = _traits(argument)
        for option in parameters:
            if isinstance(option, click.Option):
                for spelling in [*option.opts, *option.secondary_opts]:
                    surface[f"{name} {spelling}"] = _traits(option)
    return surface


def _traits(parameter):
    traits = {"flag"} if getattr(parameter, "is_flag", False) else _accepted(parameter.type)
    if parameter.required:
        traits.add("required")
    if parameter.multiple or parameter.nargs == -1:
        traits.add("repeatable")
    if parameter.nargs > 1:
        traits.add(f"takes {parameter.nargs} values")
    return traits


def _accepted(kind):
    if isinstance(kind, click.Choice):
        return {accepts_choice(kind.normalize_choice(choice, None)) for choice in kind.choices}
    if isinstance(kind, click.types.IntParamType):
        return {"accepts integer"}
    if isinstance(kind, click.types.FloatParamType):
        return {"accepts number"}
    return {"accepts anything"}
