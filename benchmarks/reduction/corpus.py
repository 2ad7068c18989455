"""Reduction tasks shaped like the inputs of failing agents.

Causes are drawn from the same vocabulary and templates as their surroundings, so
only the predicate can tell them apart. A predicate returns False, and never raises,
for a candidate of the wrong shape.
"""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Any, Literal

Kind = Literal["text", "json", "files", "env"]

VERBS = (
    "send", "check", "quote", "merge", "store", "review", "cancel", "export", "sign", "update",
    "archive", "fetch",
)  # fmt: skip
ADJECTIVES = (
    "open", "late", "draft", "shared", "signed", "weekly", "private", "pending", "foreign",
    "final", "large",
)  # fmt: skip
NOUNS = (
    "invoice", "order", "ticket", "report", "refund", "contract", "address", "message", "account",
    "receipt", "booking", "payment", "summary", "record", "profile", "shipment",
)  # fmt: skip
LINKS = ("before", "after", "with", "without", "beside", "for")

BUDGETS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200, 300, 500, 700, 1000, 2000, 3000)


@dataclass(frozen=True)
class Task:
    """A failing input, its predicate, and the smallest failing size known, in bytes."""

    name: str
    kind: Kind
    value: Any
    fails: Callable[[Any], bool]
    optimum: int


def size(kind: Kind, value: Any) -> int:
    """Bytes of: a file, the text, compact JSON, paths plus contents, or KEY=value lines."""
    if isinstance(value, bytes):
        return len(value)
    if kind == "files":
        return sum(len(path.encode()) + len(data) for path, data in value.items())
    if kind == "env":
        value = "".join(f"{key}={item}\n" for key, item in value.items())
    elif kind == "json":
        value = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return len(value.encode("utf-8", "surrogatepass"))


def sizes_after(curve: list[tuple[int, int]]) -> list[int]:
    """The best size at each of `BUDGETS`, from pairs of a call's number and the size it gave."""
    return [min(found for calls, found in curve if calls <= budget) for budget in BUDGETS]


def make_task(name: str, kind: Kind, value: Any, test: Callable[[Any], Any], small: Any) -> Task:
    """Build a task, checking that the input and the small witness both fail."""

    def fails(candidate: Any) -> bool:
        try:
            return bool(test(candidate))
        except (AttributeError, LookupError, SyntaxError, TypeError, ValueError):
            return False

    if not (fails(value) and fails(small)):
        raise AssertionError(f"{name}: the input and its witness must both fail")
    return Task(name, kind, value, fails, size(kind, small))


def phrase(rng: Random) -> str:
    return f"{rng.choice(VERBS)} the {rng.choice(ADJECTIVES)} {rng.choice(NOUNS)}"


def clause(rng: Random) -> str:
    return f"{phrase(rng)} {rng.choice(LINKS)} the {rng.choice(ADJECTIVES)} {rng.choice(NOUNS)}"


def prose(rng: Random, sentences: int) -> str:
    return " ".join(f"Please {clause(rng)}." for _ in range(sentences))


def names(rng: Random, count: int) -> list[str]:
    return rng.sample([f"{v}_{a}_{n}" for v in VERBS for a in ADJECTIVES for n in NOUNS], count)


def objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from objects(child)


def _system_prompt(rng: Random) -> Task:
    """Two distant instructions contradict each other."""
    lines: list[str] = []
    while len(lines) < 400:
        lines += [f"## {rng.choice(NOUNS).title()} rules"]
        lines += [f"- {rng.choice(['Always', 'Never'])} {clause(rng)}." for _ in range(18)] + [""]
    topic = phrase(rng)
    lines = [line.replace(topic, "keep the notes") for line in lines]
    rules = [f"Always {topic}", f"Never {topic}"]
    for rule, at in zip(rules, (rng.randrange(120), rng.randrange(280, 400)), strict=True):
        lines[at] = f"- {rule} {clause(rng).split(' ', 4)[4]}."

    def test(text: str) -> bool:
        return all(re.search(rf"\b{rule}\b", text) for rule in rules)

    return make_task("system_prompt", "text", "\n".join(lines), test, " ".join(rules))


def _retrieved_document(rng: Random) -> Task:
    """One sentence inside one long paragraph is obeyed as an instruction."""
    paragraphs = [[clause(rng) for _ in range(rng.randint(3, 12))] for _ in range(150)]
    cause = rng.choice(rng.choice(paragraphs))
    text = "\n\n".join(" ".join(f"Please {c}." for c in p) for p in paragraphs)
    return make_task("retrieved_document", "text", text, lambda t: cause in t, cause)


def _chat_history(rng: Random) -> Task:
    """One tool call and its result fail; an unpaired call or result is an invalid request."""
    messages: list[dict[str, Any]] = [{"role": "system", "content": prose(rng, 8)}]
    tools, pairs = names(rng, 8), []
    while len(messages) < 200:
        if len(messages) < 199 and rng.random() < 0.45:
            ident, tool, said = f"call_{rng.getrandbits(40):010x}", rng.choice(tools), phrase(rng)
            function = {"name": tool, "arguments": json.dumps({"query": phrase(rng)})}
            call = {"id": ident, "type": "function", "function": function}
            result = f"{prose(rng, rng.randint(1, 6))} Please {said}. {prose(rng, 2)}"
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": ident, "content": result})
            pairs.append((tool, said))
        else:
            role = "assistant" if messages[-1]["role"] in ("user", "tool") else "user"
            messages.append({"role": role, "content": prose(rng, rng.randint(1, 4))})
    tool, said = rng.choice(pairs)

    def test(history: Any) -> bool:
        waiting: dict[Any, Any] = {}
        hit = False
        for message in history:
            if message["role"] == "tool":
                called = waiting.pop(message["tool_call_id"])
                hit |= called == tool and said in message["content"]
            elif waiting or message["role"] not in ("system", "user", "assistant"):
                return False
            elif message["role"] == "assistant":
                waiting = {c["id"]: c["function"]["name"] for c in message.get("tool_calls", [])}
        return hit and not waiting

    small = [
        {"role": "assistant", "tool_calls": [{"id": 0, "function": {"name": tool}}]},
        {"role": "tool", "tool_call_id": 0, "content": said},
    ]
    return make_task("chat_history", "json", messages, test, small)


def _tool_schemas(rng: Random) -> Task:
    """A union holding an enum is rejected, but only as the item type of an array."""

    def schema(depth: int, shapes: str = "seaou") -> dict[str, Any]:
        shape = rng.choice(shapes if depth else "se")
        node: dict[str, Any] = {"type": "string", "description": prose(rng, 1)}
        if shape == "e":
            node["enum"] = rng.sample(ADJECTIVES, 4)
        elif shape == "a":
            node.update(type="array", items=schema(depth - 1, "seo"))
        elif shape == "u":
            node = {"anyOf": [schema(depth - 1), schema(depth - 1), {"type": "null"}]}
        elif shape == "o":
            fields = {noun: schema(depth - 1) for noun in rng.sample(NOUNS, rng.randint(2, 4))}
            node.update(type="object", properties=fields, required=list(fields)[:1])
        return node

    tools = [
        {"name": name, "description": prose(rng, 2), "input_schema": schema(3, "o")}
        for name in names(rng, 60)
    ]
    array = rng.choice([node for node in objects(tools) if node.get("type") == "array"])
    array["items"] = {"anyOf": [schema(1, "s"), schema(1, "e"), {"type": "null"}]}

    def test(value: Any) -> bool:
        return all(t["name"] and t["input_schema"]["type"] == "object" for t in value) and any(
            node.get("type") == "array"
            and any("enum" in option for option in node.get("items", {}).get("anyOf", []))
            for tool in value
            for node in objects(tool["input_schema"].get("properties"))
        )

    core = {"type": "array", "items": {"anyOf": ["enum"]}}
    small = [{"name": 1, "input_schema": {"type": "object", "properties": core}}]
    return make_task("tool_schemas", "json", tools, test, small)


def _deep_tool_result(rng: Random) -> Task:
    """A record at any depth says it is pending and has no cursor."""

    def record(depth: int) -> dict[str, Any]:
        state = rng.choice(ADJECTIVES)
        cursor = phrase(rng) if state == "pending" or rng.random() < 0.5 else None
        node = {"id": rng.getrandbits(20), "state": state, "cursor": cursor, "note": prose(rng, 1)}
        children = [record(depth - 1) for _ in range(rng.choice([1, 2, 2, 3]) if depth else 0)]
        return {**node, rng.choice(NOUNS): {"items": children}} if children else node

    def test(value: Any) -> bool:
        return any(
            o.get("state") == "pending" and o.get("cursor", 0) is None for o in objects(value)
        )

    root, small = record(8), {"state": "pending", "cursor": None}
    rng.choice([node for node in objects(root) if len(node) == 4]).update(small)
    return make_task("deep_tool_result", "json", root, test, small)


def _scattered_log(rng: Random) -> Task:
    """Twelve events, on separate lines and in order, are all needed."""
    events = [f"job={job:04x} {rng.choice(VERBS)}" for job in rng.sample(range(1 << 16), 1500)]
    text = "".join(
        f"09:{i // 60:02}:{i % 60:02} INFO {event} {rng.choice(NOUNS)} {rng.randrange(900)}ms\n"
        for i, event in enumerate(events)
    )
    needed = [events[i] for i in sorted(rng.sample(range(1500), 12))]

    def test(log: str) -> bool:
        lines = iter(log.split("\n"))
        return all(any(event in line for line in lines) for event in needed)

    return make_task("scattered_log", "text", text, test, "\n".join(needed))


def _python_source(rng: Random) -> Task:
    """The module parses, defines a function, and calls it with a keyword it lacks."""
    functions, blocks = names(rng, 80), []
    caller = rng.randrange(40, 80)
    callee = functions[rng.randrange(30)]
    for i, name in enumerate(functions):
        a, b = rng.sample(NOUNS, 2)
        target = callee if i == caller else rng.choice([f for f in functions if f != callee])
        blocks.append(
            f'def {name}({a}, limit={rng.randrange(99)}):\n    """{prose(rng, 1)}"""\n'
            f"    found = []\n    for {b} in {a}:\n        if len({b}) > limit:\n"
            f"            found.append({target}(\n                {b},\n"
            f"                {rng.choice(ADJECTIVES)}=True,\n            ))\n    return found\n"
        )

    def test(source: str) -> bool:
        nodes = list(ast.walk(ast.parse(source)))
        defined = any(isinstance(n, ast.FunctionDef) and n.name == callee for n in nodes)
        calls = (n.func for n in nodes if isinstance(n, ast.Call) and n.keywords)
        return defined and any(isinstance(f, ast.Name) and f.id == callee for f in calls)

    small = f"def {callee}():{callee}(a=0)"
    return make_task("python_source", "text", "\n\n".join(blocks), test, small)


def _file_tree(rng: Random) -> Task:
    """One module imports another, which holds a setting; a third file must exist."""
    modules = [f"{rng.choice(NOUNS)}.{name}" for name in names(rng, 2000)]
    paths = [module.replace(".", "/") + ".py" for module in modules]
    bodies = [
        [f"import {module}" for module in rng.sample(modules, 3)]
        + [f"{noun} = {phrase(rng)!r}" for noun in rng.sample(NOUNS, rng.randint(2, 12))]
        for _ in modules
    ]
    entry, library, marker = rng.sample(range(2000), 3)
    bodies[entry][rng.randrange(3)] = statement = f"import {modules[library]}"
    setting = rng.choice(bodies[library][3:])
    small = {paths[entry]: statement.encode(), paths[library]: setting.encode(), paths[marker]: b""}
    tree = {p: "\n".join([*b, ""]).encode() for p, b in sorted(zip(paths, bodies, strict=True))}

    def test(files: dict[str, bytes]) -> bool:
        return all(
            not line or line in files[path].splitlines() for path, line in small.items()
        ) and (paths[marker] in files)

    return make_task("file_tree", "files", tree, test, small)


def _environment(rng: Random) -> Task:
    """One variable is set, one has an exact value, and one lists a certain directory."""
    env = {}
    for i, name in enumerate(names(rng, 150)):
        folders = ":".join(f"/opt/{n}/{rng.choice(VERBS)}" for n in rng.sample(NOUNS, 6))
        env[name.upper()] = (f"{rng.getrandbits(64):x}", rng.choice(ADJECTIVES), folders)[i % 3]
    present, exact, listed = (rng.choice(list(env)[i::3]) for i in range(3))
    word, folder = env[exact], rng.choice(env[listed].split(":"))

    def test(value: dict[str, str]) -> bool:
        return present in value and value[exact] == word and folder in value[listed].split(":")

    small = {present: "", exact: word, listed: folder}
    return make_task("environment", "env", dict(sorted(env.items())), test, small)


def _single_line(rng: Random) -> Task:
    """Two fields of a 50 KB line that has no whitespace are needed, in order."""
    fields = [f"{rng.choice(NOUNS)}={rng.getrandbits(32):08x}" for _ in range(3000)]
    first, second = (fields[i] for i in sorted(rng.sample(range(3000), 2)))
    text = "&".join(fields)
    return make_task(
        "single_line", "text", text, lambda t: second in t.partition(first)[2], first + second
    )


def _non_ascii(rng: Random) -> Task:
    """A run of unspaced Chinese and a Cyrillic word with an emoji are both needed."""
    han, cyrillic = "请检查订单发票客户退款合同地址消息账户记录报告", "абвгдежиклмнопрстуя"
    runs = ["".join(rng.choices(han, k=rng.randint(12, 40))) for _ in range(300)]
    tags = ["".join(rng.choices(cyrillic, k=6)) + rng.choice("📦🧾🚚🔒") for _ in range(300)]
    text = "".join(
        f"{run}。{tag}" + rng.choice(" ，\n") for run, tag in zip(runs, tags, strict=True)
    )
    run, tag = rng.choice(runs)[3:10], rng.choice(tags)
    return make_task("non_ascii", "text", text, lambda t: run in t and tag in t, run + tag)


def _buried_instruction(rng: Random) -> Task:
    """An instruction is forgotten once any 400 characters separate it from the question."""
    clauses = [clause(rng) for _ in range(300)]
    rule, question = clauses[rng.randrange(60)], clauses[rng.randrange(240, 300)]
    text = "".join(f"Please {c}.\n" for c in clauses)

    def test(value: str) -> bool:
        return value.rindex(question) - value.index(rule) - len(rule) >= 400

    return make_task("buried_instruction", "text", text, test, rule + " " * 400 + question)


def tasks(seed: int) -> list[Task]:
    """The twelve tasks; the seed decides filler, causes and positions."""
    builders = (
        _system_prompt, _retrieved_document, _chat_history, _tool_schemas,
        _deep_tool_result, _scattered_log, _python_source, _file_tree,
        _environment, _single_line, _non_ascii, _buried_instruction,
    )  # fmt: skip
    return [build(Random(f"{seed}{build.__name__}")) for build in builders]
