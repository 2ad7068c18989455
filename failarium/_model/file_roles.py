"""Telling a case's program from its inputs.

Minimizing edits inputs only, since half a program can do anything. Trying a fix swaps the program
only, since a fix that changes the input proves nothing.
"""

import posixpath

from failarium._model.case import Case
from failarium._model.signature import ROOT

_SUFFIXES = frozenset(
    [
        "py",
        "pyi",
        "pyx",
        "pyc",
        "ipynb",
        "js",
        "mjs",
        "cjs",
        "jsx",
        "ts",
        "mts",
        "cts",
        "tsx",
        "vue",
        "svelte",
        "sh",
        "bash",
        "zsh",
        "fish",
        "ps1",
        "bat",
        "cmd",
        "awk",
        "c",
        "h",
        "cc",
        "cpp",
        "cxx",
        "hpp",
        "m",
        "mm",
        "rs",
        "go",
        "java",
        "kt",
        "kts",
        "scala",
        "groovy",
        "gradle",
        "clj",
        "cs",
        "fs",
        "swift",
        "zig",
        "nim",
        "dart",
        "rb",
        "php",
        "pl",
        "pm",
        "lua",
        "r",
        "jl",
        "ex",
        "exs",
        "erl",
        "hs",
        "ml",
        "tcl",
        "mk",
        "cmake",
        "so",
        "dylib",
        "dll",
        "jar",
        "class",
        "wasm",
        "node",
    ]
)
_NAMES = frozenset(
    [
        "makefile",
        "gnumakefile",
        "dockerfile",
        "justfile",
        "rakefile",
        "gemfile",
        "cmakelists.txt",
        "package.json",
        "tsconfig.json",
        "pyproject.toml",
        "setup.cfg",
        "pytest.ini",
        "tox.ini",
        "cargo.toml",
        "go.mod",
        "pom.xml",
    ]
)
_INTERPRETERS = frozenset(
    [
        "python",
        "pypy",
        "node",
        "deno",
        "bun",
        "sh",
        "bash",
        "zsh",
        "dash",
        "ruby",
        "perl",
        "php",
        "lua",
    ]
)
PROMPT_FILES = "*[Pp][Rr][Oo][Mm][Pp][Tt]*"
"""In gitignore syntax, the inputs that are taken for prompts."""
_PROGRAM_MAGIC = (b"#!/", b"#! /", b"\x7fELF")


def is_source(path: str) -> bool:
    """Whether a file's name says that it is code, or says how to build or run code."""
    name = posixpath.basename(path).lower()
    return name in _NAMES or posixpath.splitext(name)[1][1:] in _SUFFIXES


def is_program(case: Case, path: str) -> bool:
    """Whether one of the case's files is source by its name, its first bytes or its use."""
    if is_source(path) or case.files.blobs[path].read(0, 4).startswith(_PROGRAM_MAGIC):
        return True
    program, *arguments = case.command
    is_interpreter = posixpath.basename(program).rstrip("0123456789.") in _INTERPRETERS
    script = next((word for word in arguments if word[:1] != "-"), "") if is_interpreter else ""
    return path in (_in_workspace(case, word) for word in (program, script))


def named_files(case: Case) -> frozenset[str]:
    """Those of the case's files that are words of its command."""
    return frozenset(_in_workspace(case, word) for word in case.command).intersection(case.files)


def _in_workspace(case: Case, word: str) -> str:
    if word.startswith(ROOT + "/"):
        return posixpath.normpath(word.removeprefix(ROOT + "/"))
    return posixpath.normpath(posixpath.join(case.cwd, word))
