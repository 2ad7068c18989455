"""Write api.md and cli.md from the code, so that they cannot drift from it.

python docs/make_reference.py
"""

import ast
import functools
import inspect
import re
import textwrap
from collections import Counter
from pathlib import Path

import attrs
import click

import failarium
import failarium.testing
from failarium._cli import cli, options
from failarium._util import errors

HERE = Path(__file__).parent
MADE = "<!-- Written by make_reference.py from the code. Edit that, not this. -->\n"

API = """\
# API reference

Every public name, from its docstring. Modules whose names start with an underscore are private.
Options are keyword-only. Whatever cannot be done raises `FailariumError`, whose `code` is one of:
"""

CLI = """\
# CLI reference

`failarium --json COMMAND` prints one envelope on standard output, usage errors included:
`{"ok": true, "data": ...}` or `{"ok": false, "error": {"code": ..., "message": ...}}`. The
[codes](api.md) are stable. `FAILARIUM_DEBUG=1` shows an error's traceback.

| exit status | means |
|---|---|
| 0 | success |
| 2 | an error |
| 3 | it ran, and the answer is no: a mismatch, a failed gate, a fix that still fails |
| 4 | inconclusive |
| 130 | interrupted |
"""


@functools.cache
def classes():
    """Each class's source, by its name. A public class's `__module__` does not lead to it."""
    modules = (ast.parse(path.read_text()) for path in (HERE.parent / "failarium").rglob("*.py"))
    return {n.name: n for module in modules for n in module.body if isinstance(n, ast.ClassDef)}


def definition(thing):
    if inspect.isclass(thing):
        return classes()[thing.__name__]
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def signature(function):
    """Its parameters and defaults as they are written. Types are left to the editor."""
    arguments = definition(inspect.unwrap(function)).args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return re.sub(r"^(self|cls)(, |$)", "", ast.unparse(arguments))


def prose(docstring):
    """A docstring as Markdown: each entry under "Args:" or "Raises:" becomes an item."""
    text = re.sub(r"\n {8}", " ", docstring or "")
    text = re.sub(r"^ {4}([\w*]+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    return text.replace("Args:\n", "").replace("Raises:\n", "Raises:\n\n")


def members(cls):
    """The public fields, properties and methods of a class, each with its first paragraph."""
    for owner in reversed([c for c in cls.__mro__ if c.__module__.startswith("failarium")]):
        body = definition(owner).body
        for node, after in zip(body, [*body[1:], None], strict=True):
            if isinstance(node, ast.FunctionDef):
                is_property = any("property" in ast.unparse(d) for d in node.decorator_list)
                call = "" if is_property or node.name[0] == "_" else getattr(cls, node.name)
                name, text = node.name + (call and f"({signature(call)})"), ast.get_docstring(node)
            elif isinstance(node, ast.AnnAssign) and "ClassVar" not in ast.unparse(node.annotation):
                name = node.target.id
                text = ast.literal_eval(after.value) if isinstance(after, ast.Expr) else ""
            else:
                continue
            if not name.startswith("_"):
                yield name, " ".join((text or "").partition("\n\n")[0].split())


def entry(prefix, name, thing):
    if inspect.isfunction(thing):
        call = textwrap.fill(f"{prefix}.{name}({signature(thing)})", 96, subsequent_indent="    ")
        return f"### `{name}`\n\n```text\n{call}\n```\n\n{prose(inspect.getdoc(thing))}\n"
    found = dict(members(thing))
    plain = ", ".join(f"`{member}`" for member, text in found.items() if not text)
    items = [f"- `{member}`: {text}" for member, text in found.items() if text]
    listing = "\n".join([f"- {plain}"] * bool(plain) + items)
    return f"### `{name}`\n\n{prose(inspect.getdoc(thing))}\n\n{listing}".rstrip() + "\n"


def api():
    found = re.findall(r'"(\w+)",  # (.+)', inspect.getsource(errors))
    codes = [f"| `{code}` | {why} |" for code, why in found]
    parts = [MADE, API, "\n".join(["| code | means |", "|---|---|", *codes, ""])]
    shown = set()
    for module in (failarium, failarium.bundle, failarium.sdk, failarium.testing):
        prefix = module.__name__.replace("failarium", "fa").removeprefix("fa.")
        things = {name: getattr(module, name) for name in sorted(module.__all__)}
        for title, is_kind in [("functions", inspect.isfunction), ("types", inspect.isclass)]:
            chosen = {n: t for n, t in things.items() if is_kind(t) and t not in shown}
            shown.update(chosen.values())
            parts += [f"## `{module.__name__}`: {title}\n"] * bool(chosen)
            parts += [entry(prefix, name, thing) for name, thing in chosen.items()]
    return "\n".join(parts)


@attrs.frozen
class Leaf:
    context: click.Context
    options: list[tuple[str, str]]


def leaves(context):
    command = context.command
    if not isinstance(command, click.Group):
        flags = [p for p in command.params if isinstance(p, click.Option)]
        yield Leaf(context, [record for p in flags if (record := p.get_help_record(context))])
        return
    for name in command.list_commands(context):
        yield from leaves(click.Context(command.get_command(context, name), context, name))


def table(records):
    rows = [f"| `{flag}` | {' '.join(text.split())} |" for flag, text in records]
    rows = [re.sub(r"(?<=\w)\|(?=\w)", r"\\|", row) for row in rows]
    return "\n".join(["| option | |", "|---|---|", *rows, ""])


def commands():
    found = list(leaves(click.Context(cli, info_name="failarium")))
    uses = Counter(option for leaf in found for option in leaf.options)
    common = [option for option, count in uses.items() if count > 3]
    flags = options.predicate(lambda: None).__click_params__
    failure = [flag.get_help_record(found[0].context) for flag in reversed(flags)]
    parts = [MADE, CLI]
    for leaf in found:
        context = leaf.context
        usage = " ".join([context.command_path, *context.command.collect_usage_pieces(context)])
        parts += [f"## `{context.command_path.partition(' ')[2]}`\n", f"```text\n{usage}\n```\n"]
        parts.append(inspect.cleandoc(context.command.help) + "\n")
        if own := [option for option in leaf.options if option not in common]:
            parts.append(table(own))
        shared = [o[0].split()[0] for o in leaf.options if o in common and o not in failure]
        also = [f"`{flag}`" for flag in shared]
        also += ["the [failure flags](#failure-flags)"] * (failure[0] in leaf.options)
        parts += [f"[Shared options](#shared-options): {', '.join(also)}.\n"] * bool(also)
    parts += ["## Shared options\n", table(option for option in common if option not in failure)]
    return "\n".join([*parts, "## Failure flags\n", table(failure)])


PAGES = {"api.md": api, "cli.md": commands}

if __name__ == "__main__":
    for page, write in PAGES.items():
        (HERE / page).write_text(write())
