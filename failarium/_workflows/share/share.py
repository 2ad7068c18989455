"""Share: choose what of a case leaves, see all that would, and prove that it still fails."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from fnmatch import fnmatchcase
from typing import Unpack

import attrs

from failarium._cases import walk
from failarium._cases.load import CaseLike, load_case
from failarium._cases.remove_secrets import is_ordinary
from failarium._cases.walk import CasePart
from failarium._model.case import Case
from failarium._model.predicates.process import same_failure
from failarium._redact.messages import MessageRedactor
from failarium._redact.names import SHORTEST
from failarium._redact.passwords import PASSWORD
from failarium._redact.paths import PathMask
from failarium._redact.personal_data import Detector
from failarium._redact.secrets import Redactor
from failarium._runner.options import RunOptions, RunSettings
from failarium._runner.run import NO_COMMAND
from failarium._runner.sandbox import bubblewrap
from failarium._traffic.imported import is_imported
from failarium._util import validators
from failarium._util.errors import invalid, warn
from failarium._util.keywords import spelled_out
from failarium._util.public import public
from failarium._util.regex import compile_regex
from failarium._util.viewable import Viewable
from failarium._util.wording import some
from failarium._workflows.replay.replay import Replay, replay
from failarium._workflows.share import findings
from failarium._workflows.share import leave_out as leaving
from failarium._workflows.share.contents import SharedItem, Survey
from failarium._workflows.share.findings import DETECTORS, Finding, FindingRedactor, Scanner

_ALL = "all"


@public
@attrs.frozen(kw_only=True, repr=False)
class Shared(Viewable):
    """The result of `share`: the copy to send, and a list of what is in it."""

    case: Case
    items: tuple[SharedItem, ...]
    """Each part of the original, whether it is sent, and what in it looks sensitive."""
    redacted: tuple[Finding, ...]
    """The values that were replaced."""
    proof: Replay | None
    """The replay of the copy, if there was one. It had the variables that the receiver must set."""

    @property
    def still_fails(self) -> bool:
        """Whether the copy was run, and showed the original's failure."""
        return self.proof is not None and self.proof.matched

    @property
    def isolated(self) -> bool:
        return self.proof is not None and self.proof.isolated

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Each value that looks sensitive and is still in the copy."""
        return tuple(sorted({finding for item in self.items for finding in item.findings}))

    def __repr__(self) -> str:
        proof = "not run" if self.proof is None else self.proof.verdict.value
        counts = f"{len(self.findings):,} findings left, {len(self.redacted):,} redacted"
        return f"<Shared {counts}, failure {proof}: {self.case!r}>"


@spelled_out
def share(
    case: CaseLike,
    *,
    env: Iterable[str] = (),
    leave_out: Iterable[str] = (),
    redact: Iterable[str] = (),
    redact_text: Iterable[str] = (),
    redact_matches: Iterable[str] = (),
    prove: bool = True,
    **options: Unpack[RunOptions],
) -> Shared:
    """Make a copy of `case` that is fit to send, and check that it still fails. No file is
    written.

    Args:
        env: Names or globs of the variables whose values go. Any other stays as a name in
            `case.requires`, and the receiver must set it.
        leave_out: Ids of items, such as "stdout" or "host:*.internal", or globs of files.
        redact: Kinds of finding, such as "email"; ids of findings; or "all". "env:NAME" replaces a
            variable's value. A value gets one stand-in, wherever in the case it stands.
        redact_text: Any other text to replace, in all its usual encodings.
        redact_matches: RE2 patterns whose matches to replace, or only their group if they have one.
        prove: Whether to replay the copy. `RunOptions` describes the options of that run. Here,
            it is isolated by default wherever it can be.
    """
    case = RunSettings.of({"ignore": options.get("ignore")}).ignoring(load_case(case))
    gone = leaving.select(validators.items(leave_out, "leave_out"), Survey(case).parts)
    redact = validators.items(redact, "redact")
    hidden = _variables(case, [word[4:] for word in redact if word.startswith("env:")])
    sent = _variables(case, validators.items(env, "env")) - {
        p.name for p in gone if p.kind == "env"
    }
    unsent = case.env.keys() - sent - hidden

    kept = leaving.without(case, gone)
    redactor = _redactor(kept, redact, hidden, redact_text, redact_matches)
    clean = walk.edit(_without_credentials(kept, redactor), redactor)
    values = {name: value for name, value in clean.env.items() if name not in hidden}
    clean = attrs.evolve(clean, env=values, secrets=[*case.secrets, *hidden])
    copy = attrs.evolve(
        leaving.without_evidence(clean, gone),
        env={name: value for name, value in values.items() if name not in unsent},
        requires=[*case.requires, *unsent],
    )
    proof = None
    has_program = options.get("program") is not None or case.command != (NO_COMMAND,)
    # A trace that was imported alone has no run to prove. An in-process recording has.
    if prove and (has_program or not any(is_imported(each.request) for each in case.tape)):
        if options.get("isolate") is None:
            options["isolate"] = (
                not callable(options.get("program")) and bubblewrap.obstacle() is None
            )
        # `clean` runs as the copy will once its variables are set, and knows the failure in full.
        failure = None if leaving.output_is_all(clean) else clean.failure()
        proof = replay(clean, predicate=failure, **options)
        if proof.matched and copy.predicate is None and not all(proof.comparisons.values()):
            copy = attrs.evolve(copy, predicate=same_failure())

    unsent_values = _values_of(clean, unsent)
    scanner = Scanner(DETECTORS, unsent_values, harmless=redactor.stand_ins)
    # A predicate that was left out may have been replaced by a plainer one, which does leave.
    absent = gone - {CasePart("predicate")} if copy.predicate is not None else gone
    items = Survey(copy, scanner).items(absent)
    _warn_of_values(items)
    if proof is None:
        _warn_of_binary(redactor)
    redacted = tuple(sorted(set().union(*redactor.findings.values())))
    return Shared(case=copy, items=items, redacted=redacted, proof=proof)


def _without_credentials(case: Case, editor: FindingRedactor) -> Case:
    """`case` less what a recording would have taken out of its traffic.

    `editor` is told of these values, which may also stand in files, output and the predicate.
    """
    if not editor.search_traffic(case.tape):
        return case
    redactor = Redactor()
    messages = MessageRedactor(redactor, PathMask())
    for exchange in case.tape:
        messages.learn_exchange(exchange.request, exchange.response)
    for value, name in redactor.learned.items():
        editor.add(name, value)
    return attrs.evolve(case, tape=messages.tape(case.tape))


def _variables(case: Case, patterns: Iterable[str]) -> set[str]:
    chosen: set[str] = set()
    for pattern in patterns:
        found = {name for name in case.env if name == pattern or fnmatchcase(name, pattern)}
        if not found and pattern != "*":
            raise invalid(f"the case has the value of no variable that matches {pattern!r}")
        chosen |= found
    return chosen


def _values_of(case: Case, names: Set[str]) -> dict[str, tuple[str, Finding]]:
    return {
        name: findings.named(findings.VARIABLE, f"env:{name}", case.env[name])
        for name in sorted(names)
    }


def _redactor(
    case: Case,
    redact: Sequence[str],
    hidden: Set[str],
    texts: Iterable[str],
    patterns: Iterable[str],
) -> FindingRedactor:
    """The editor that replaces all that was asked for."""
    values = _values_of(case, hidden)
    for number, text in enumerate(validators.items(texts, "redact_text"), 1):
        if len(text) < SHORTEST:
            raise invalid(f"text to redact needs {SHORTEST} characters, or it occurs by chance")
        values[f"text-{number}"] = findings.named("text", f"text-{number}", text)
    detectors = []
    for pattern in validators.items(patterns, "redact_matches"):
        compile_regex(pattern)
        detectors.append(Detector("match", pattern, lambda _, number: f"redacted{number}"))

    asked = {word for word in redact if not word.startswith("env:")}

    def wanted(finding: Finding) -> bool:
        return finding.kind == "match" or not asked.isdisjoint([_ALL, finding.kind, finding.id])

    if asked:
        values |= _passwords(case, asked, wanted)
        # A password that is too ordinary to replace everywhere is replaced where it was found.
        detectors += [d for d in DETECTORS if d.stand_in or d.kind == PASSWORD]
    return FindingRedactor(detectors, values, wanted=wanted)


def _passwords(
    case: Case, asked: Set[str], wanted: Callable[[Finding], bool]
) -> Mapping[str, tuple[str, Finding]]:
    """The passwords to replace, once it is seen that all that was asked for exists."""
    Survey(case, scanner := Scanner(DETECTORS, {}))
    ids = {finding.id for found in scanner.findings.values() for finding in found}
    if unknown := sorted(asked - ids - {_ALL, *findings.KINDS}):
        raise invalid(
            f"cannot redact {unknown[0]!r}: give a finding's id, env:NAME, {_ALL}, or one of "
            f"{', '.join(findings.KINDS)}; other text goes to --redact-text (redact_text=)"
        )
    chosen = [
        (value, finding)
        for finding, value in scanner.secrets.items()
        if wanted(finding) and finding.id in ids and not is_ordinary(case, value)
    ]
    return {f"password-{number}": pair for number, pair in enumerate(chosen, 1)}


def _warn_of_binary(redactor: FindingRedactor) -> None:
    edited = sorted(str(part) for part in redactor.opaque if redactor.findings.get(part))
    if edited:
        warn(f"binary data was overwritten in {some(edited, 4)}, so the copy may no longer replay")


def _warn_of_values(items: Iterable[SharedItem]) -> None:
    places: dict[str, list[str]] = {}
    for item in items:
        for finding in item.findings:
            if finding.kind == findings.VARIABLE:
                places.setdefault(finding.id, []).append(item.id)
    for variable, ids in places.items():
        message = (
            f"the value of {variable.removeprefix('env:')} is not sent as a variable, but it "
            f"stands in {some(ids, 4)}; to replace it there, redact {variable}"
        )
        warn(message)
