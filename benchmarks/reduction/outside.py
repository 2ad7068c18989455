"""Reduction tasks that we did not write: real files, on which an old release has a real bug.

The files and the releases are other projects' work. They are installed on first use, into a folder
that git ignores. The bugs are those of Python 3.11, so a peer, which needs a later Python, asks a
judge in another process:

    python outside.py TASK    # reads one JSON string a line, and answers each with true or false
"""

import ast
import json
import logging
import subprocess
import sys
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

PACKAGES = Path(__file__).parent / ".packages"


@dataclass(frozen=True, kw_only=True)
class Bug:
    """A file in one release, and the releases that go wrong on it."""

    shows: Callable[[str], bool]
    """Whether a text shows the bug. It may raise for a text that is not in the format."""
    source: str
    path: str
    needs: tuple[str, ...]
    held_out: bool = False
    """Whether the task was left unrun while the reducers were tuned."""

    @property
    def name(self) -> str:
        return self.shows.__name__

    def read(self) -> bytes:
        return (_installed(self.source) / self.path).read_bytes()

    def judge(self) -> Callable[[bytes], bool]:
        """Return a predicate that never raises. The old releases are put on this process's path."""
        sys.path[:0] = [str(_installed(pin)) for pin in self.needs]
        warnings.simplefilter("ignore")
        logging.disable(logging.CRITICAL)

        def fails(data: bytes) -> bool:
            try:
                return self.shows(data.decode())
            except Exception:
                return False

        if not fails(self.read()):
            raise AssertionError(f"{self.name}: the bug does not show; it needs Python 3.11")
        return fails


def _installed(pin: str) -> Path:
    folder = PACKAGES / pin
    if not folder.exists():
        install = [sys.executable, "-m", "pip", "install", "-qq", "--no-deps", "--no-compile"]
        subprocess.run([*install, "--target", folder, pin], check=True)
    return folder


def _raises(run: Callable[[], object], kind: str, *, saying: str = "", within: str = "") -> bool:
    """Whether `run` raises an error of that class, with that text, through that function."""
    try:
        run()
    except Exception as error:
        functions = ["", *(frame.name for frame in traceback.extract_tb(error.__traceback__))]
        return type(error).__name__ == kind and saying in str(error) and within in functions
    return False


def astor_py(text: str) -> bool:
    """Valid Python that astor prints as invalid Python."""
    printed = import_module("astor").to_source(ast.parse(text))
    return _raises(lambda: ast.parse(printed), "SyntaxError", saying="cannot include a backslash")


class _NoRemote(dict[str, Callable[[str], None]]):
    """Handlers for every scheme, so that a reference to a remote schema is never fetched."""

    def __contains__(self, scheme: object) -> bool:
        return True

    def __missing__(self, scheme: str) -> Callable[[str], None]:
        raise ValueError("a remote reference")


def fastjsonschema_json(text: str) -> bool:
    """A schema for which fastjsonschema writes an empty `else:`. The code is never run."""
    handlers = _NoRemote(unused=print)  # An empty mapping would count as none given.
    code = import_module("fastjsonschema").compile_to_code(json.loads(text), handlers=handlers)
    return _raises(lambda: compile(code, "", "exec"), "IndentationError", saying="after 'else'")


def toml_yaml(text: str) -> bool:
    """YAML whose data makes toml's writer raise KeyError."""
    yaml = import_module("yaml")
    value = yaml.load(text, yaml.CSafeLoader)
    return _raises(lambda: import_module("toml").dumps(value), "KeyError", within="dump_sections")


def markdownify_html(text: str) -> bool:
    """HTML on which markdownify raises ValueError, for a list's start attribute."""
    convert = import_module("markdownify").markdownify
    return _raises(lambda: convert(text), "ValueError", within="convert_li")


def pyflakes_py(text: str) -> bool:
    """Valid Python with an expression that pyflakes has no handler for."""
    tree, checker = ast.parse(text), import_module("pyflakes.checker").Checker
    return _raises(lambda: checker(tree), "AttributeError", saying="NAMEDEXPR")


def jsmin_js(text: str) -> bool:
    """Valid JavaScript whose tokens jsmin changes."""
    esprima = import_module("esprima")
    esprima.parseScript(text)
    minified = import_module("jsmin").jsmin(text)
    before, after = ([token.value for token in esprima.tokenize(t)] for t in (text, minified))
    return before != after


def toml_json(text: str) -> bool:
    """JSON whose data toml writes in a form that makes its own reader raise IndexError."""
    toml = import_module("toml")
    written = toml.dumps(json.loads(text))
    return _raises(lambda: toml.loads(written), "IndexError", within="load_array")


def astunparse_py(text: str) -> bool:
    """Valid Python that astunparse prints with a string left open."""
    printed = import_module("astunparse").unparse(ast.parse(text))
    return _raises(lambda: ast.parse(printed), "SyntaxError", saying="unterminated string")


def csscompressor_css(text: str) -> bool:
    """A valid style sheet that csscompressor changes again when it is given its own output."""
    rules = import_module("tinycss2").parse_stylesheet(text)
    compress = import_module("csscompressor").compress
    once = compress(text)
    return all(rule.type != "error" for rule in rules) and compress(once) != once


def hjson_json(text: str) -> bool:
    """JSON whose data comes back changed when hjson writes and reads it."""
    hjson, value = import_module("hjson"), json.loads(text)
    return bool(hjson.loads(hjson.dumps(value)) != value)


_DJANGO, _SCHEMAS = "django==4.2.7", "check-jsonschema==0.27.3"

BUGS = (
    Bug(
        shows=astor_py,
        source="ansible-core==2.15.5",
        path="ansible_test/_internal/commands/sanity/__init__.py",
        needs=("astor==0.8.1",),
    ),
    Bug(
        shows=fastjsonschema_json,
        source=_SCHEMAS,
        path="check_jsonschema/builtin_schemas/vendor/dependabot.json",
        needs=("fastjsonschema==2.15.3",),
    ),
    Bug(
        shows=toml_yaml,
        source="jupyter-server==2.12.1",
        path="jupyter_server/services/api/api.yaml",
        needs=("toml==0.10.2", "pyyaml==6.0.1"),
    ),
    Bug(
        shows=markdownify_html,
        source=_DJANGO,
        path="django/views/templates/technical_500.html",
        needs=("markdownify==0.10.3", "beautifulsoup4==4.12.2", "soupsieve==2.5", "six==1.16.0"),
    ),
    Bug(
        shows=pyflakes_py,
        source=_DJANGO,
        path="django/core/cache/backends/redis.py",
        needs=("pyflakes==2.1.1",),
    ),
    Bug(
        shows=jsmin_js,
        source=_DJANGO,
        path="django/contrib/admin/static/admin/js/admin/RelatedObjectLookups.js",
        needs=("jsmin==3.0.1", "esprima==4.0.1"),
    ),
    Bug(
        shows=toml_json,
        source=_SCHEMAS,
        path="check_jsonschema/builtin_schemas/vendor/buildkite.json",
        needs=("toml==0.10.2",),
    ),
    Bug(
        shows=astunparse_py,
        source="botocore==1.31.85",
        path="botocore/validate.py",
        needs=("astunparse==1.6.3", "six==1.16.0"),
        held_out=True,
    ),
    Bug(
        shows=csscompressor_css,
        source="docutils==0.20.1",
        path="docutils/writers/s5_html/themes/default/pretty.css",
        needs=("csscompressor==0.9.5", "tinycss2==1.2.1", "webencodings==0.5.1"),
        held_out=True,
    ),
    Bug(
        shows=hjson_json,
        source=_SCHEMAS,
        path="check_jsonschema/builtin_schemas/vendor/github-actions.json",
        needs=("hjson==3.0.1",),
        held_out=True,
    ),
)


def main() -> None:
    fails = next(bug for bug in BUGS if bug.name == sys.argv[1]).judge()
    for line in sys.stdin:
        print(json.dumps(fails(json.loads(line).encode())), flush=True)


if __name__ == "__main__":
    main()
