from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import failarium as fa
from failarium._archive import find
from failarium._archive.bundle import sealed
from failarium._cli import describe, options, passphrase, terminal
from failarium._cli.reply import Exit, Reply
from failarium._report import progress
from failarium._util.wording import brief
from failarium._workflows.registry.search_text import what_was_sought

_FOLDER = click.Argument(["folder"], type=options.PATH, default=".", metavar="[DIR]")
_RECURSIVE = click.Option(["--recursive"], is_flag=True, help="Look in subfolders too.")


@click.group("cases")
def command() -> None:
    """Work with a folder of cases."""


@command.command("list", params=[_FOLDER, _RECURSIVE, passphrase.OPTION])
def list_(folder: Path, recursive: bool) -> Reply:
    """Verify and list the cases in a folder. Sealed ones open if a variable has the passphrase."""
    cases: list[dict[str, Any]] = []
    rows = []
    for path in find(folder, recursive=recursive):
        try:
            case = fa.Archive.read(path, passphrase=passphrase.current().from_variable())
        except fa.FailariumError as error:
            cases.append({"error": str(error), "path": path.absolute(), "valid": False})
            rows.append((path, "sealed" if sealed.is_sealed(path) else "invalid", str(error)))
        else:
            cases.append({**describe.identity(case), "path": path.absolute(), "valid": True})
            rows.append((path, case.id[:12], str(case.expected.signature)))
    return Reply({"cases": cases}, terminal.table(rows) if rows else [f"No cases in {folder}"])


@command.command("search", params=[click.Argument(["query"]), _FOLDER, _RECURSIVE])
@click.option(
    "--limit",
    type=int,
    default=10,
    show_default=True,
    metavar="N",
    help="List at most N failures, and N cases of each.",
)
def search(query: str, folder: Path, **settings: Any) -> Reply:
    """Find the cases that have every word of QUERY, and group them by failure.

    Put failure:, output:, prompt:, answer:, argument:, result:, tool:, model:, fault:, name: or id:
    before a word or a "quoted phrase" to look only there. tool=refund asks for exactly that name.
    An empty QUERY finds every case. With no match, the exit status is 3.
    """
    with progress.showing(progress.reading_line, eager=False) as on_case:
        found = fa.search_cases(query, folder, on_case=on_case, **settings)
    return Reply(found.to_dict(), _matches(found), Exit.SUCCESS if found.count else Exit.NO)


def _matches(found: "fa.SearchResult") -> Iterator[str]:
    for group in found.groups:
        yield f"{terminal.count(group.count, 'case')}: {brief(group.failure, 300)}"
        rows = (
            (
                "",
                case.path,
                case.case_id[:12],
                terminal.size(case.bytes),
                "minimized" * case.minimized,
            )
            for case in group.cases
        )
        yield from terminal.table(rows)
        if more := group.count - len(group.cases):
            yield f"  and {more:,} more"
    listed = f", of which {len(found.groups):,} are listed" * (found.failures > len(found.groups))
    failures = f", with {terminal.count(found.failures, 'failure')}{listed}" * bool(found.count)
    yield f"Matched {found.count:,} of {terminal.count(found.searched, 'case')}{failures}"
    if not found.count:
        yield f"Looked for {brief(what_was_sought(found.query), 600)}"
    if found.sealed:
        yield f"Not searched: {terminal.count(found.sealed, 'sealed case')}"
    yield from (f"Not searched: {brief(problem, 300)}" for problem in found.problems[:10])
    if found.problems[10:]:
        yield f"Not searched: {terminal.count(len(found.problems) - 10, 'more file')}"


@command.command("site", params=[_FOLDER, _RECURSIVE])
@click.option(
    "--out", type=options.PATH, required=True, metavar="SITE", help="The folder to write."
)
@click.option("--force", is_flag=True, help="Replace the folder if it is an earlier site.")
@click.option("--title", default="Cases", show_default=True, help="The heading of its first page.")
@click.option(
    "--allow",
    multiple=True,
    metavar="FINDING",
    help="The id or kind of a finding that may be published. Repeat it for more.",
)
def site(folder: Path, out: Path, **settings: Any) -> Reply:
    """Build a static, searchable registry, with a page and a download for each case.

    A case with a likely secret or personal data is held back. A sealed case gets only a download.
    """
    with progress.showing(progress.reading_line, eager=False) as on_case:
        built = fa.build_site(folder, out, on_case=on_case, **settings)
    others = {"sealed": built.sealed, "held back": built.held}
    counts = "".join(f", {len(paths):,} {what}" for what, paths in others.items() if paths)
    text = [f"Wrote {out / 'index.html'}: {terminal.count(len(built.published), 'case')}{counts}"]
    text += [f"Held back {held.path}: {brief(held.reason, 600)}" for held in built.held]
    if any(held.findings for held in built.held):
        text.append("Redact those with `failarium share`, or publish one with --allow FINDING.")
    return Reply(built.to_dict(), text)
