"""Whether a fix lies inside `@tool` functions, whose bodies no replay runs.

Both versions of the source are parsed, and all that only tools use is taken out: their bodies, and
then each function, import or constant that is named in what was taken out and nowhere else. If the
rest is the same, no trial can have tried the fix. A tool's signature and docstring stay, since the
model is shown those.

It goes by names alone, across all files. So it may overlook a helper, but rarely takes one for a
tool's that other code uses too.
"""

import ast
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator

import attrs

from failarium._cases.swap_source import differing
from failarium._model.files import Files
from failarium._util import limits
from failarium._util.wording import some

_Function = ast.FunctionDef | ast.AsyncFunctionDef


@attrs.frozen
class ToolEdits:
    names: tuple[str, ...] = ()
    """The tools, and what only they use, that the fix changes."""
    is_all: bool = False
    """Whether it changes nothing else."""

    @property
    def explanation(self) -> str:
        return (
            f"{'the only' if self.is_all else 'one'} change is in {some(self.names)}, which did "
            "not run: on replay the tape answers for a @tool function; test that code directly, "
            "or record the run again"
        )


def tool_edits(before: Files, after: Files) -> ToolEdits:
    changed = list(differing(before, after))
    if not any(path.endswith(".py") for path in changed):
        return ToolEdits()
    if not any(b"failarium" in text for text in _sources(after).values()):
        return ToolEdits()
    was, now = _SourceWithoutTools(before), _SourceWithoutTools(after)
    edited = [key for key, code in now.hidden.items() if was.hidden.get(key, code) != code]
    names = tuple(dict.fromkeys(name for _, name in edited))
    # Minimizing drops the modules that only tools import, and the fix brings them back.
    others = (p for p in changed if p in before or not p.endswith(".py"))
    is_all = all(p in was.trees and p in now.trees and was.rest(p) == now.rest(p) for p in others)
    return ToolEdits(names, is_all and bool(names))


def _sources(files: Files) -> dict[str, bytes]:
    blobs = files.blobs.items()
    return {path: b.read() for path, b in blobs if path.endswith(".py") and b.size <= limits.MIB}


class _SourceWithoutTools:
    """A program's Python files, with all that only its tools use taken out."""

    def __init__(self, files: Files) -> None:
        parsed = {path: _parse(text) for path, text in _sources(files).items()}
        self.trees = {path: tree for path, tree in parsed.items() if tree}
        self.hidden: dict[tuple[str, str], str] = {}
        """What was taken out, by its file and name."""
        self._in_tools: set[str] = set()
        self._elsewhere = Counter(_mentions(self.trees.values()))
        self._hide_bodies()
        while self._hide_helpers():
            pass

    def rest(self, path: str) -> str:
        return ast.dump(self.trees[path])

    def _hide(self, path: str, name: str, nodes: Iterable[ast.AST]) -> None:
        nodes = list(nodes)
        self.hidden[path, name] = self.hidden.get((path, name), "") + "".join(map(ast.dump, nodes))
        mentioned = list(_mentions(nodes))
        self._in_tools.update(mentioned)
        self._elsewhere.subtract(mentioned)

    def _hide_bodies(self) -> None:
        spellings = {path: _spellings(tree) for path, tree in self.trees.items()}
        for path, tree in self.trees.items():
            for node in list(ast.walk(tree)) if spellings[path] else ():
                if isinstance(node, _Function):
                    if any(_is_tool(each, spellings[path]) for each in node.decorator_list):
                        start = int(ast.get_docstring(node) is not None)
                        self._hide(path, node.name, node.body[start:])
                        del node.body[start:]
                elif isinstance(node, ast.Call) and _is_tool(node.func, spellings[path]):
                    self._hide(path, "tool()", node.args)  # as in `lookup = tool(db.lookup)`
                    node.args = []

    def _hide_helpers(self) -> bool:
        """Take out what nothing names any longer, and return whether there was any."""
        found = False
        for path, tree in self.trees.items():
            owners: list[ast.Module | ast.ClassDef] = [tree]
            owners += [node for node in tree.body if isinstance(node, ast.ClassDef)]
            for owner in owners:
                for node in list(owner.body):
                    if isinstance(node, ast.Import | ast.ImportFrom):
                        for alias in [a for a in node.names if self._is_only_for_tools(_bound(a))]:
                            self._hide(path, _bound(alias), [ast.Constant(_origin(node, alias))])
                            node.names.remove(alias)
                        is_gone = not node.names
                    else:
                        name = _defined(node, in_class=owner is not tree)
                        is_gone = self._is_only_for_tools(name)
                        if is_gone:
                            self._hide(path, name, [node])
                    if is_gone:
                        owner.body.remove(node)
                        found = True
        return found

    def _is_only_for_tools(self, name: str) -> bool:
        # A statement that defines nothing has the name "", which a tool may hold as a string.
        return bool(name) and name in self._in_tools and self._elsewhere[name] <= 0


def _parse(text: bytes) -> ast.Module | None:
    with warnings.catch_warnings(action="ignore"):  # such as those of bad escapes
        try:
            tree = ast.parse(text)
            ast.dump(tree)  # It is recursive, and a generated file can be too deep for it.
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None
    return tree


def _mentions(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Each use of a name. A string counts, for `getattr` and for tables of tools."""
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        elif isinstance(node, ast.alias) and node.asname:
            yield node.name


def _spellings(tree: ast.Module) -> set[str]:
    """How a module can write `failarium.tool`. Frameworks have decorators of that name too."""
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found |= {f"{_bound(a)}.tool" for a in node.names if _package(a) == "failarium"}
        elif isinstance(node, ast.ImportFrom) and node.module == "failarium":
            found |= {a.asname or "tool" for a in node.names if a.name in ("tool", "*")}
    return found


def _is_tool(node: ast.expr, spellings: set[str]) -> bool:
    node = node.func if isinstance(node, ast.Call) else node
    return isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) in spellings


def _package(alias: ast.alias) -> str:
    return alias.name.partition(".")[0]


def _bound(alias: ast.alias) -> str:
    return alias.asname or _package(alias)


def _origin(statement: ast.Import | ast.ImportFrom, alias: ast.alias) -> str:
    return f"from {getattr(statement, 'module', '')} import {alias.name}"


def _defined(node: ast.stmt, *, in_class: bool) -> str:
    """The name that a statement defines, if running the statement does nothing else."""
    if isinstance(node, _Function) and not node.decorator_list:
        # A library may call a public method without the program ever naming it.
        is_private = node.name.startswith("_") and not node.name.endswith("__")
        return node.name if is_private or not in_class else ""
    if isinstance(node, ast.Assign | ast.AnnAssign) and not in_class:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        calls = any(isinstance(inner, ast.Call) for inner in ast.walk(node))
        if len(targets) == 1 and isinstance(targets[0], ast.Name) and not calls:
            return targets[0].id
    return ""
