"""Reduction tasks in which a real parser or interpreter is the judge.

Most cuts leave these inputs invalid, and names must agree from place to place, so deletion alone
stops far from the smallest result.
"""

import configparser
import csv
import io
import json
import re
import sqlite3
import tomllib
import warnings
from collections.abc import Callable
from contextlib import closing
from random import Random
from typing import Any
from xml.etree import ElementTree

import yaml
from corpus import ADJECTIVES, NOUNS, VERBS, Task, make_task, names, objects, phrase, prose


def raises(run: Callable[[Any], object], pattern: str) -> Callable[[Any], bool]:
    """A predicate: `run` raises an error whose class and message match `pattern`."""

    def test(value: Any) -> bool:
        with warnings.catch_warnings(action="ignore"):
            try:
                run(value)
            except Exception as error:
                return bool(re.search(pattern, f"{type(error).__name__}: {error}"))
        return False

    return test


def _python_compile(rng: Random) -> Task:
    """The compiler finds a name that is assigned before its global declaration."""
    classes, culprit = [], rng.randrange(25)
    for i, name in enumerate(names(rng, 25)):
        a, b, total = rng.sample(NOUNS, 3)
        classes.append(
            f'class {name.title().replace("_", "")}:\n    """{prose(rng, 1)}"""\n\n'
            f"    def {rng.choice(VERBS)}(self, {a}, limit={rng.randrange(999)}):\n"
            f"        {total if i == culprit else b} = [len(x) for x in {a} if x]\n"
            f"        if limit > {rng.randrange(50)}:\n            global {total}\n"
            f'            {total} = {{"{b}": ({a}, limit)}}\n        return {total}\n'
        )
    test = raises(lambda source: compile(source, "", "exec"), "assigned to before global")
    return make_task("python_compile", "text", "\n\n".join(classes), test, "a=0;global a")


def _python_run(rng: Random) -> Task:
    """A string reaches an addition through a table, a variable and two functions."""
    keys, functions, culprit = names(rng, 30), names(rng, 30), rng.randrange(30)
    rates = {key: rng.randrange(9999) for key in keys} | {keys[culprit]: phrase(rng)}
    blocks = ["RATES = {\n" + "".join(f"    {k!r}: {v!r},\n" for k, v in rates.items()) + "}\n"]
    blocks.append("def lookup(name):\n    return RATES[name]\n")
    for key, function in zip(keys, functions, strict=True):
        a, b = rng.sample(NOUNS, 2)
        blocks.append(
            f"def {function}({a}):\n    {b} = lookup({key!r})\n"
            f"    return ({a} + {b}) - {rng.randrange(99)}\n"
        )
    blocks.append("".join(f"{function}({rng.randrange(999)})\n" for function in functions))
    test = raises(lambda source: exec(source, {"__builtins__": {}}), r"for \+: 'int' and 'str'")
    return make_task("python_run", "text", "\n\n".join(blocks), test, "0+''")


def _toml_config(rng: Random) -> Task:
    """An array in a nested table mixes numbers and strings."""
    tables, culprit = [], rng.randrange(50)
    for i, name in enumerate(names(rng, 50)):
        ports: list[Any] = [rng.randrange(1024, 9999) for _ in range(4)]
        ports[rng.randrange(4)] = rng.choice(ADJECTIVES) if i == culprit else 80
        tables.append(
            f'# {prose(rng, 1)}\n[{rng.choice(NOUNS)}.{name}]\ntitle = "{phrase(rng)}"\n'
            f"listen = {{ ports = {json.dumps(ports)}, retries = {rng.randrange(9)} }}\n"
        )

    def test(text: str) -> bool:
        values = (value for table in objects(tomllib.loads(text)) for value in table.values())
        return any({int, str} <= set(map(type, v)) for v in values if isinstance(v, list))

    return make_task("toml_config", "text", "\n".join(tables), test, 'a=[0,""]')


def _yaml_anchors(rng: Random) -> Task:
    """Two keys share one list through an anchor, so a change to one changes the other."""
    jobs, blocks, culprit = names(rng, 40), [], rng.randrange(20, 40)
    for i, job in enumerate(jobs):
        steps = "".join(f"\n    - run: {phrase(rng)}" for _ in range(rng.randint(1, 3)))
        steps = f"*{rng.choice(jobs[:20])}" if i == culprit else f"&{job}{steps}"
        tags = ", ".join(rng.sample(ADJECTIVES, 3))
        blocks.append(f"{job}:\n  tags: [{tags}]\n  steps: {steps}\n  timeout: {i * 30}\n")

    def test(text: str) -> bool:
        try:
            found = [v for o in objects(yaml.safe_load(text)) for v in o.values()]
        except (yaml.YAMLError, RecursionError):
            return False
        lists = [id(value) for value in found if isinstance(value, list)]
        return len(set(lists)) < len(lists)

    return make_task("yaml_anchors", "text", "".join(blocks), test, "a: &a\n-\nb: *a")


def _run_sql(script: str) -> None:
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(script)


def _sql_query(rng: Random) -> Task:
    """A column in a join is ambiguous."""
    tables = names(rng, 12)
    script = "".join(
        f"CREATE TABLE {table} (\n  id INTEGER PRIMARY KEY,\n  state TEXT NOT NULL,\n"
        f"  amount_{i} REAL DEFAULT {rng.randrange(999)}\n);\n"
        for i, table in enumerate(tables)
    )
    culprit = rng.randrange(30)
    for i in range(30):
        left, right = rng.sample(range(12), 2)
        script += (
            f"SELECT one.id, sum(amount_{left}) AS total\nFROM {tables[left]} AS one\n"
            f"JOIN {tables[right]} AS two ON (one.id = two.id)\n"
            f"WHERE {'' if i == culprit else 'two.'}state IN ('open', '{rng.choice(ADJECTIVES)}')\n"
            "GROUP BY one.id;\n"
        )
    small = "CREATE TABLE a(a);SELECT*FROM a,a"
    return make_task("sql_query", "text", script, raises(_run_sql, "ambiguous column"), small)


def _sql_inserts(rng: Random) -> Task:
    """Two distant rows break a unique constraint."""
    tables = names(rng, 4)
    rows = [(rng.choice(tables), rng.getrandbits(40)) for _ in range(120)]
    rows[rng.randrange(60, 120)] = rows[rng.randrange(60)]
    script = "".join(
        f"CREATE TABLE {table} (serial INTEGER UNIQUE, note TEXT, state TEXT);\n"
        for table in tables
    ) + "".join(
        f"INSERT INTO {table} (serial, note) VALUES ({serial}, '{phrase(rng)}');\n"
        for table, serial in rows
    )
    small = "CREATE TABLE a(a UNIQUE);INSERT INTO a VALUES(0),(0)"
    return make_task("sql_inserts", "text", script, raises(_run_sql, "UNIQUE constraint"), small)


def _xml_references(rng: Random) -> Task:
    """An element refers to one of its own ancestors."""
    idents, groups, culprit = names(rng, 40), [], rng.randrange(40)
    for i, ident in enumerate(idents):
        tag, target = rng.choice(NOUNS), ident if i == culprit else idents[i - 1]
        groups.append(
            f'  <{tag} id="{ident}" state="{rng.choice(ADJECTIVES)}">\n'
            f"    <title>{phrase(rng)}</title>\n    <links>\n"
            f'      <link kind="{rng.choice(VERBS)}" ref="{target}"/>\n    </links>\n  </{tag}>\n'
        )

    def test(text: str) -> bool:
        return any(
            "id" in outer.attrib and inner.get("ref") == outer.get("id")
            for outer in ElementTree.fromstring(text).iter()
            for inner in outer.iterfind(".//*")
        )

    text = f'<?xml version="1.0"?>\n<catalog>\n{"".join(groups)}</catalog>\n'
    return make_task("xml_references", "text", text, test, '<a id=""><a ref=""/></a>')


def _ini_interpolation(rng: Random) -> Task:
    """Three options in three sections expand to each other for ever."""
    places = [(section, rng.choice(NOUNS)) for section in names(rng, 40)]
    cycle = rng.sample(range(40), 3)
    links = {i: places[cycle[(n + 1) % 3]] for n, i in enumerate(cycle)}
    text = "[paths]\nroot = /srv\n" + "".join(
        f"\n[{section}]\n; {prose(rng, 1)}\nretries = {rng.randrange(9)}\n"
        f"{option} = ${{{':'.join(links.get(i, ('paths', 'root')))}}}/{rng.choice(VERBS)}\n"
        for i, (section, option) in enumerate(places)
    )

    def expand(text: str) -> None:
        parser = configparser.ConfigParser(interpolation=configparser.ExtendedInterpolation())
        parser.read_string(text)
        for section in parser.values():
            dict(section)

    test = raises(expand, "InterpolationDepthError")
    return make_task("ini_interpolation", "text", text, test, "[a]\na=${a}")


def _json_references(rng: Random) -> Task:
    """Following the references of a schema never ends."""
    models = names(rng, 40)
    first, second = sorted(rng.sample(range(40), 2))
    links = {i: rng.choice(models[:i]) for i in range(1, 40)}
    links |= {first: models[second], second: models[first]}
    definitions = {
        model: {
            "description": prose(rng, 1),
            "properties": {
                "size": {"type": "integer", "maximum": rng.randrange(9999)},
                "parent": {"$ref": f"#/$defs/{links[i]}"} if i in links else {"type": "null"},
            },
        }
        for i, model in enumerate(models)
    }

    def loops(schema: Any, node: Any, path: tuple[str, ...] = ()) -> bool:
        targets = [o["$ref"].removeprefix("#/$defs/") for o in objects(node) if "$ref" in o]
        return any(t in path or loops(schema, schema["$defs"][t], (*path, t)) for t in targets)

    schema = {"title": phrase(rng), "$defs": definitions}
    small = {"$defs": {"": {"$ref": ""}}}
    return make_task("json_references", "json", schema, lambda s: loops(s, s), small)


def _regex_lookbehind(rng: Random) -> Task:
    """One look-behind among many has no fixed width."""
    culprit = rng.randrange(60)
    pattern = "|".join(
        rf"(?P<{name}>(?<={rng.choice(VERBS)}\s{'+' * (i == culprit)})"
        rf"(?:{rng.choice(NOUNS)}|[a-f0-9]{{{rng.randrange(2, 40)}}})\b)"
        for i, name in enumerate(names(rng, 60))
    )
    test = raises(re.compile, "look-behind requires fixed-width")
    return make_task("regex_lookbehind", "text", pattern, test, "(?<=a+)")


def _csv_export(rng: Random) -> Task:
    """A record has more fields than the header, and one of them spans two lines."""
    out, culprit = io.StringIO(), rng.randrange(200)
    writer = csv.writer(out)
    writer.writerow(["id", "state", "note", "amount"])
    for i in range(200):
        note = rng.choice([", ", "\n"] if i != culprit else ["\n"]).join([phrase(rng)] * 2)
        extra = [rng.choice(NOUNS)] * (i == culprit)
        writer.writerow([rng.getrandbits(24), rng.choice(ADJECTIVES), note, i * 7, *extra])

    def test(text: str) -> bool:
        try:
            rows = list(csv.DictReader(io.StringIO(text), strict=True))
        except csv.Error:
            return False
        return any(None in row and "\n" in (row["note"] or "") for row in rows)

    return make_task("csv_export", "text", out.getvalue(), test, 'note\n"\n",')


def tasks(seed: int) -> list[Task]:
    """The eleven tasks; the seed decides names, filler and positions."""
    builders = (
        _python_compile, _python_run, _toml_config, _yaml_anchors, _sql_query, _sql_inserts,
        _xml_references, _ini_interpolation, _json_references, _regex_lookbehind, _csv_export,
    )  # fmt: skip
    return [build(Random(f"{seed}{build.__name__}")) for build in builders]
