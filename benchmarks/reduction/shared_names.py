"""Reduction tasks in which a name must agree between files, list items or variables.

Real parsers judge them. No part can shorten such a name alone, since the others would lose it.
"""

import ast
import configparser
import csv
import io
import json
import sqlite3
import string
import tomllib
from collections.abc import Callable
from contextlib import closing
from graphlib import TopologicalSorter
from random import Random
from typing import Any

import yaml
from corpus import ADJECTIVES, NOUNS, Task, make_task, names, phrase, prose
from parsers import raises


def _module_imports(rng: Random) -> Task:
    """One module imports a function from another, and calls it with too many arguments."""
    modules, functions, culprit = names(rng, 8), names(rng, 8), rng.randrange(8)
    files = {
        f"{module}.py": f'"""{prose(rng, 2)}"""\n\n\ndef {function}(record):\n    return [record]\n'
        for module, function in zip(modules, functions, strict=True)
    }
    files["main.py"] = "".join(
        f"from {module} import {function}\n{function}({'7, ' * (i == culprit)}{phrase(rng)!r})\n"
        for i, (module, function) in enumerate(zip(modules, functions, strict=True))
    )

    def test(found: dict[str, bytes]) -> bool:
        nodes = list(ast.walk(ast.parse(found["main.py"])))
        takes = {
            node.name: len(node.args.args)
            for imported in nodes
            if isinstance(imported, ast.ImportFrom)
            for node in ast.parse(found[f"{imported.module}.py"]).body
            if isinstance(node, ast.FunctionDef) and node.name == imported.names[0].name
        }
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        return any(len(call.args) > takes.get(call.func.id, len(call.args)) for call in calls)

    small = {"main.py": b"from a import f\nf(0)", "a.py": b"def f():0"}
    return make_task("module_imports", "files", _encoded(files), test, small)


def _query_on_table(rng: Random) -> Task:
    """A query in one file divides by a column of another, and gives null for some rows only."""
    columns, culprit = names(rng, 8), rng.randrange(8)
    rows = [[rng.randrange(1, 999) for _ in columns] for _ in range(60)]
    rng.choice(rows)[culprit] = 0
    files = {
        "rows.csv": "".join(",".join(map(str, row)) + "\n" for row in (columns, *rows)),
        "report.sql": "".join(f"SELECT 100 / {column} FROM rows;\n" for column in columns),
        "notes.txt": prose(rng, 20),
    }

    def test(found: dict[str, bytes]) -> bool:
        header, *records = csv.reader(io.StringIO(found["rows.csv"].decode()))
        queries = found["report.sql"].decode().split(";")
        with closing(sqlite3.connect(":memory:")) as database:
            try:
                database.execute(f"CREATE TABLE rows ({','.join(header)})")
                values = ",".join("?" * len(header))
                numbers = [list(map(int, record)) for record in records]
                database.executemany(f"INSERT INTO rows VALUES ({values})", numbers)
                results = [set(database.execute(query)) for query in queries]
            except sqlite3.Error:
                return False
        return any((None,) in result and len(result) > 1 for result in results)

    small = {"rows.csv": b"a\n0\n1", "report.sql": b"SELECT 1/a FROM rows"}
    return make_task("query_on_table", "files", _encoded(files), test, small)


def _overridden_setting(rng: Random) -> Task:
    """A YAML file overrides a setting of a TOML file with a value of another type."""
    sections, culprit = names(rng, 20), rng.randrange(20)
    keys = [f"{rng.choice(ADJECTIVES)}_{rng.choice(NOUNS)}_limit" for _ in sections]
    pairs = list(zip(sections, keys, strict=True))
    files = {
        "defaults.toml": "".join(
            f'[{section}]\ntitle = "{phrase(rng)}"\n{key} = {rng.randrange(999)}\n\n'
            for section, key in pairs
        ),
        "site.yaml": "".join(
            f"{section}:\n  {key}: {phrase(rng) if i == culprit else rng.randrange(999)}\n"
            for i, (section, key) in enumerate(pairs)
        ),
    }

    def test(found: dict[str, bytes]) -> bool:
        defaults = tomllib.loads(found["defaults.toml"].decode())
        try:
            site = yaml.safe_load(found["site.yaml"])
        except yaml.YAMLError:
            return False
        return any(
            isinstance(value, str) and isinstance(defaults[section][key], int)
            for section, settings in site.items()
            for key, value in settings.items()
        )

    small = {"defaults.toml": b"a.b=0", "site.yaml": b"a:\n b: c"}
    return make_task("overridden_setting", "files", _encoded(files), test, small)


def _migrations(rng: Random) -> Task:
    """In a list of SQL statements, one adds a column that its table has already."""
    tables, columns, culprit = names(rng, 15), names(rng, 30), rng.randrange(15)
    steps = [
        f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, {column} TEXT NOT NULL)"
        for table, column in zip(tables, columns, strict=False)
    ] + [
        f"ALTER TABLE {table} ADD COLUMN {columns[i if i == culprit else 15 + i]} TEXT"
        for i, table in enumerate(tables)
    ]

    def migrate(statements: list[str]) -> None:
        with closing(sqlite3.connect(":memory:")) as database:
            for statement in statements:
                database.execute(statement)

    test = _only_together(raises(migrate, "duplicate column name"))
    small = ["CREATE TABLE a(b)", "ALTER TABLE a ADD b"]
    return make_task("migrations", "json", steps, test, small)


def _notebook_cells(rng: Random) -> Task:
    """One cell of a notebook calls what an earlier one set to a number."""
    variables, culprit = names(rng, 20), rng.randrange(20)
    cells = [
        f"# {prose(rng, 1)}\n{name} = {rng.randrange(999) if i == culprit else 'lambda: 1'}"
        for i, name in enumerate(variables)
    ] + [f"{rng.choice(NOUNS)} = [{name}(), {rng.randrange(99)}]" for name in variables]

    def run(sources: list[str]) -> None:
        scope: dict[str, Any] = {"__builtins__": {}}
        for source in sources:
            exec(source, scope)

    test = _only_together(raises(run, "'int' object is not callable"))
    return make_task("notebook_cells", "json", cells, test, ["a=0", "a()"])


def _variable_cycle(rng: Random) -> Task:
    """Two variables are each defined by the other."""
    variables = [name.upper() for name in names(rng, 40)]
    env = {name: f"/srv/{rng.choice(NOUNS)}/{rng.choice(ADJECTIVES)}" for name in variables}
    first, second = rng.sample(variables, 2)
    env |= {first: f"${{{second}}}/{rng.choice(NOUNS)}", second: f"/opt/${{{first}}}"}

    def order(found: dict[str, str]) -> None:
        uses = {name: set(string.Template(text).get_identifiers()) for name, text in found.items()}
        TopologicalSorter({name: used - {name} for name, used in uses.items()}).prepare()

    test = raises(order, "CycleError")
    return make_task("variable_cycle", "env", env, test, {"A": "$B", "B": "$A"})


def _selected_profile(rng: Random) -> Task:
    """A JSON file selects a section of an INI file, whose timeout is no number."""
    profiles, culprit = names(rng, 25), rng.randrange(25)
    files = {
        "profiles.ini": "".join(
            f"[{profile}]\nowner = {rng.choice(NOUNS)}\n"
            f"timeout = {rng.choice(ADJECTIVES) if i == culprit else rng.randrange(99)}\n\n"
            for i, profile in enumerate(profiles)
        ),
        "jobs.json": json.dumps([{"task": phrase(rng), "profile": name} for name in profiles]),
    }

    def load(found: dict[str, bytes]) -> None:
        parser = configparser.ConfigParser()
        parser.read_string(found["profiles.ini"].decode())
        for job in json.loads(found["jobs.json"]):
            parser.getint(job["profile"], "timeout")

    small = {"profiles.ini": b"[a]\ntimeout=", "jobs.json": b'[{"profile":"a"}]'}
    test = raises(load, "invalid literal for int")
    return make_task("selected_profile", "files", _encoded(files), test, small)


def _only_together(test: Callable[[list[str]], bool]) -> Callable[[list[str]], bool]:
    """Refuse a list of which one item fails alone, since that would share no name."""
    return lambda items: test(items) and not any(test([item]) for item in items)


def _encoded(files: dict[str, str]) -> dict[str, bytes]:
    return {path: text.encode() for path, text in files.items()}


def tasks(seed: int) -> list[Task]:
    """The seven tasks; the seed decides names, filler and positions."""
    builders = (
        _module_imports, _query_on_table, _overridden_setting, _migrations, _notebook_cells,
        _variable_cycle, _selected_profile,
    )  # fmt: skip
    return [build(Random(f"{seed}{build.__name__}")) for build in builders]
