import difflib
import os
import shlex
from typing import Any

import click

import failarium as fa
from failarium._cli import cli, terminal
from failarium._cli.reply import Reply
from failarium._util.errors import invalid


@click.group("actions", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> Any:
    """List and run the named actions in failarium.toml or pyproject.toml."""
    return None if context.invoked_subcommand else context.invoke(list_)


@command.command("list")
def list_() -> Reply:
    """Check and list the actions. Nothing is run."""
    listed, text = [], []
    for action in fa.actions().values():
        words = [action.run, *_arguments(action, ())]
        listed.append(
            {
                "name": action.name,
                "description": action.description,
                "arguments": words,
                "file": action.file,
            }
        )
        text += [
            f"{action.name}  {action.description}".rstrip(),
            f"  failarium {shlex.join(words)}",
        ]
    return Reply({"actions": listed}, text or ["No actions in failarium.toml or pyproject.toml"])


@command.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("name")
@click.argument("more", nargs=-1, type=click.UNPROCESSED, metavar="[ARGUMENTS]...")
@click.pass_context
def run(context: click.Context, name: str, more: tuple[str, ...]) -> Any:
    """Run an action, in the folder of the file that defines it.

    Further arguments go to its operation, and win over the action's own.
    """
    if (action := (known := fa.actions()).get(name)) is None:
        raise invalid(
            f"there is no action {name!r}; the project has {terminal.some(known) or 'none'}"
        )
    operation, arguments = _operation(action), _arguments(action, more)
    os.chdir(action.file.parent)
    with operation.make_context(action.run, arguments, parent=context.find_root()) as inner:
        return operation.invoke(inner)


def _operation(action: fa.Action) -> click.Command:
    operation = cli.get_command(click.get_current_context(), action.run)
    if operation is None or isinstance(operation, click.Group):
        raise _wrong(action, f"cannot run {action.run!r}; name a command, such as repeat or bisect")
    return operation


def _arguments(action: fa.Action, more: tuple[str, ...]) -> list[str]:
    known = _options(_operation(action))
    for key in action.options.keys() - known:
        close = "".join(f"; did you mean {k!r}?" for k in difflib.get_close_matches(key, known, 1))
        raise _wrong(action, f"sets {key!r}, which {action.run} does not have{close}")
    for key in action.defaults.keys() - known:
        context = click.get_current_context()
        others = filter(None, (cli.get_command(context, n) for n in cli.list_commands(context)))
        if not any(key in _options(other) for other in others):
            raise _wrong(action, f"inherits the default {key!r}, which no command has")
    words = [] if action.case is None else [action.case]
    for key, value in {**action.defaults, **action.options}.items():
        words += _words(action, key, known[key], value) if key in known else []
    own_command = ("--", *action.command) if action.command and "--" not in more else ()
    return [*words, *more, *own_command]


def _options(operation: click.Command) -> dict[str, click.Option]:
    options = [option for option in operation.params if isinstance(option, click.Option)]
    return {name.removeprefix("--"): option for option in options for name in option.opts}


def _words(action: fa.Action, key: str, option: click.Option, value: object) -> list[str]:
    if option.is_flag:
        if not isinstance(value, bool):
            raise _wrong(action, f"must set {key} to true or false")
        return [f"--{key}"] if value else option.secondary_opts
    values = value if isinstance(value, list) and option.multiple else [value]
    for item in values:
        if type(item) not in (str, int, float):
            raise _wrong(action, f"must set {key} to text or a number, not {item!r}")
        try:
            option.type.convert(str(item), option, None)
        except click.BadParameter as error:
            raise _wrong(action, f"sets {key} wrongly: {error.message}") from error
    return [word for item in values for word in (f"--{key}", str(item))]


def _wrong(action: fa.Action, problem: str) -> fa.FailariumError:
    return invalid(f"the action {action.name!r} in {action.file} {problem}")
