from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

import failarium as fa
from failarium._cases.load import check_apart
from failarium._cli import describe, next_step, options, terminal
from failarium._cli.reply import Exit, Reply
from failarium._util import atomic
from failarium._util.wording import some

_MOST_FINDINGS = 5
_ENDINGS = {
    fa.Verdict.SEEN: ("The copy still fails", Exit.SUCCESS),
    fa.Verdict.NOT_SEEN: ("Nothing written: the copy does not fail as the original did", Exit.NO),
    fa.Verdict.INCONCLUSIVE: (
        "Nothing written: the copy's run was no fair test",
        Exit.INCONCLUSIVE,
    ),
}


@click.command("share", cls=options.TakesCommand, params=[options.SEAL])
@options.source
@click.option("--out", type=options.PATH, metavar="FILE", help="Write the copy as a case.")
@click.option("--export", type=options.PATH, metavar="DIR", help="Write it as a plain folder.")
@options.force
@click.option("--env", multiple=True, metavar="NAME", help="Send this variable's value, or a glob.")
@click.option("--leave-out", multiple=True, metavar="ITEM", help="An item, or a glob of files.")
@click.option(
    "--redact",
    multiple=True,
    metavar="WHAT",
    help="A kind of finding such as email, a finding's id, env:NAME, or all.",
)
@click.option("--redact-text", multiple=True, metavar="TEXT", help="Replace this text.")
@click.option("--redact-matches", multiple=True, metavar="REGEX", help="Replace what this finds.")
@click.option("--no-proof", "--no-prove", is_flag=True, help="Write the copy without replaying it.")
@click.option(
    "--isolate/--no-isolate", default=None, help="Replay in a sandbox [wherever there is one]."
)
@options.running_anywhere
def command(
    source: options.CaseArgument,
    out: Path | None,
    export: Path | None,
    force: bool,
    seal: bool | None,
    no_proof: bool,
    **choices: Any,
) -> Reply:
    """Show all that would leave with a case, and write a copy that holds only what you choose.

    Without --out or --export, nothing is run or written. With one, the copy is replayed first, and
    is written only if it still fails: otherwise this exits 3, or 4 if the run was no fair test.
    """
    if (out and export) or (seal and not out):
        raise click.UsageError("give --out FILE, which can be sealed, or else --export DIR")
    if place := out or export:
        check_apart(source.path, place)
    if export:
        atomic.check_folder(export)
    destination = out and options.checked_destination(out, force, seal)
    choices["program"] = options.argv() or None
    shared = fa.share(source.read(), prove=place is not None and not no_proof, **choices)
    proof, text = shared.proof, list(_manifest(shared))
    status = Exit.SUCCESS if proof is None else _ENDINGS[proof.verdict][1]
    text += _proof(proof) if proof else []
    written = place if status is Exit.SUCCESS else None
    sealed = bool(written and destination and destination.passphrase)
    if written:
        destination.write(shared.case) if destination else fa.export(shared.case, written)
        text.append(f"Wrote {written}, {'sealed' if sealed else 'not encrypted'}")
    elif place is None:
        text += ["", "Nothing was written. Add --out FILE or --export DIR."]
    data = {
        **describe.identity(shared.case),
        "items": shared.items,
        "redacted": shared.redacted,
        "requires": shared.case.requires,
        "verdict": proof and proof.verdict.value,
        "still_fails": shared.still_fails,
        "isolated": shared.isolated,
        "output": written and written.absolute(),
        "sealed": sealed,
    }
    step = next_step.line("replay", out, "--isolate") + "  # for whoever gets it"
    return Reply(data, text, status, next=step if written and out else None)


def _manifest(shared: fa.Shared) -> Iterator[str]:
    # Most headers are alike and dull, so those with nothing to say share one line.
    dull = {i for i in shared.items if i.kind == "header" and i.sha256 and not i.findings}
    rows = [
        (
            item.id,
            terminal.size(item.size) if item.status == "sent" else item.status,
            (item.sha256 or "")[:12],
            ", ".join(filter(None, [_kinds(item.findings), item.opaque * "not text: check it"])),
        )
        for item in shared.items
        if item not in dull
    ]
    yield from terminal.table([("item", "leaves", "sha256", "holds"), *rows])
    if dull:
        yield f"and the headers {', '.join(sorted(item.name for item in dull))}"
    if findings := shared.findings:
        yield from ("", "Looks sensitive, and would leave (see --redact):")
        yield from (f"  {line}" for line in terminal.table(_findings(shared, findings)))
    if shared.redacted:
        yield from ("", f"Redacted: {_kinds(shared.redacted)}")
    if required := shared.case.requires:
        yield from ("", f"The receiver must set {some(required)} (--env NAME sends a value).")


def _findings(shared: fa.Shared, findings: Iterable[fa.Finding]) -> Iterator[tuple[str, ...]]:
    seen = Counter[str]()
    for finding in findings:
        seen[finding.kind] += 1
        if seen[finding.kind] <= _MOST_FINDINGS:
            places = (item.id for item in shared.items if finding in item.findings)
            yield finding.id, finding.masked, some(places, 3)
    for kind, count in seen.items():
        if count > _MOST_FINDINGS:
            yield kind, f"{count - _MOST_FINDINGS:,} more", "--json lists them"


def _kinds(findings: Iterable[fa.Finding]) -> str:
    return ", ".join(f"{n:,} {kind}" for kind, n in Counter(f.kind for f in findings).items())


def _proof(proof: fa.Replay) -> Iterator[str]:
    yield ""
    yield f"{_ENDINGS[proof.verdict][0]}: {'; '.join(proof.doubts) or proof.outcome.signature}"
    yield terminal.isolation(proof.isolated)
    yield from (f"note: {note}" for note in proof.notes)
