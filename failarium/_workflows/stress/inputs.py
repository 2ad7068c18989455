"""What `stress` works on: a case or an incident, its plan, and the program to put under it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import or_
from pathlib import Path

import attrs

from failarium._archive import Archive
from failarium._archive.bundle import sealed
from failarium._cases import tape_settings
from failarium._cases.host_inputs import relocate, select_runtimes, select_variables
from failarium._cases.load import CaseLike
from failarium._cases.remove_secrets import secrets_at_hand, withhold
from failarium._cases.snapshot import snapshot
from failarium._cases.swap_source import version
from failarium._importers import infernosim, otel
from failarium._model.case import Case, Command, Note, words
from failarium._model.files import Files
from failarium._model.predicates.process import exit_code
from failarium._model.rules import PlanMatching, Rules
from failarium._redact.secrets import STARTING_KEYS, Redactor
from failarium._runner.environment import is_python
from failarium._runner.run import NO_COMMAND
from failarium._traffic import run_marks
from failarium._traffic.adapters import AdapterLike, instances
from failarium._traffic.faults import actions, selectors
from failarium._util.errors import FailariumError, invalid, warn
from failarium._util.plugins import ADAPTERS
from failarium._workflows.stress import plan_file
from failarium._workflows.stress.derive_effects import recorded_traffic
from failarium._workflows.stress.derive_plan import derive
from failarium._workflows.stress.plan import Plan
from failarium.sdk._adapter import Adapter

PlanLike = Plan | str | os.PathLike[str]

_OURS = ".failarium/"
_PLAN = _OURS + infernosim.PLAN
_INCIDENT_SECONDS = 120


def import_incident(path: str | os.PathLike[str], *, passphrase: str | bytes | None = None) -> Case:
    """Read an InfernoSIM incident, plain or sealed, as a case that keeps the incident's plan.

    The case has no command, so what runs it is given `program=`.
    """
    case = _incident(Path(path), passphrase)
    if case is None:
        raise _not_an_incident(Path(path))
    held = (
        plan_file.parse(case.files[_PLAN], f"in {path}") if _PLAN in case.files else PlanMatching()
    )
    rules = held._rules() if isinstance(held, Plan) else Rules(matching=held)
    return attrs.evolve(case, rules=rules)


def stress_plan(
    source: CaseLike,
    *,
    plan: PlanLike | None = None,
    passphrase: str | bytes | None = None,
    adapters: Iterable[AdapterLike] = (),
) -> Plan:
    """Check and return the plan that `stress` would follow. Nothing is run.

    That is `plan`, or else an incident's own, or else one derived from the recording.
    """
    case, extra = load(source, passphrase), instances(adapters)
    if isinstance(plan, str | os.PathLike):
        chosen = plan_file.read(Path(plan))
    elif plan is None:
        own = _PLAN in case.files
        chosen = plan_file.parse(case.files[_PLAN], f"of {case.name}") if own else PlanMatching()
    elif isinstance(plan, Plan):
        chosen = plan
    else:
        raise invalid(f"plan is a Plan or the path of a file, not {plan!r:.60}")
    if isinstance(chosen, PlanMatching):
        chosen = derive(case, chosen, extra)
    actions.check(chosen.faults)
    for at, provider in enumerate(chosen.providers):
        try:
            selectors.adapters_of_type(provider)
        except FailariumError as error:
            raise invalid(f"{error} @ $.agent.adapters.providers[{at}].type") from error
    known = {provider.name for provider in chosen.providers}
    known.update(*map(selectors.provider_names, ADAPTERS.working().values()))
    for at, fault in enumerate(chosen.faults):
        if fault.select.provider and fault.select.provider not in known:
            where = f"$.agent.faults[{at}].select.provider"
            raise invalid(f"no provider or adapter is named {fault.select.provider!r} @ {where}")
    chosen = _without_secrets(chosen, case)
    _warn(_idle_parts(case, chosen, extra))
    return chosen


def _without_secrets(plan: Plan, case: Case) -> Plan:
    """A failing case stores its faults and rules. They are cleaned first, so it replays as run."""
    quoting = [each for each in plan.assertions if each.verification_value is not None]
    held = Case(
        command=[NO_COMMAND],
        faults=plan.faults,
        rules=plan._rules(),
        predicate=reduce(or_, quoting) if quoting else None,
    )
    clean = withhold(held, secrets_at_hand(case), {})
    if (clean.faults, clean.rules) == (held.faults, held.rules):
        return plan
    _warn([Note("warning", "a secret in the plan's faults or rules was replaced by a placeholder")])
    assert clean.rules is not None
    return attrs.evolve(plan, faults=clean.faults, **attrs.asdict(clean.rules, recurse=False))


def _idle_parts(case: Case, plan: Plan, adapters: Sequence[Adapter]) -> Iterator[Note]:
    """A slip in a tool's name would make the assertions about it hold for ever."""
    recorded = recorded_traffic(case, plan._rules(), adapters)
    selecting = {entry.effect for entry in recorded.ledger}
    banned = {a.effect for a in plan.assertions if a.type == "forbidden_effect" and not a.faults}
    for effect in plan.effects:
        if effect.name not in banned and effect.name not in selecting:
            yield Note("warning", f"the effect {effect.name!r} selects no recorded call")
    names = {call.tool for call in recorded.calls if call.entry} | {
        effect.name for effect in plan.effects
    }
    for budget in plan.assertions:
        if budget.max and budget.tool and budget.tool not in names:
            yield Note("warning", f"the assertion {budget.id!r} counts no recorded call")


def plan_path(source: CaseLike, plan: PlanLike | None) -> Path | None:
    """The file that a reader of the reports would edit, if there is one."""
    if plan is not None:
        return None if isinstance(plan, Plan) else Path(plan)
    own = None if isinstance(source, Case) else Path(source, infernosim.PLAN)
    return own if own and own.is_file() else None


def load(source: CaseLike, passphrase: sealed.Passphrase | None) -> Case:
    if not isinstance(source, Case | str | os.PathLike):
        raise invalid(f"the source is a case, or the path of one or of an incident: {source!r:.60}")
    case = source if isinstance(source, Case) else _incident(Path(source), passphrase)
    if case is None:
        assert not isinstance(source, Case)
        if Path(source).is_dir():
            raise _not_an_incident(Path(source))
        case = Archive.read(source, passphrase=passphrase)
    if not case.tape:
        raise invalid(f"the case {case.name!r} has no recorded traffic, so no answer to fault")
    recording = run_marks.recording(case.tape)  # The case may be one that an earlier run saved.
    return case if recording is case.tape else attrs.evolve(case, tape=recording)


def with_program(
    case: Case,
    command: Command | None,
    root: Path | None,
    env: Iterable[str],
    outputs: Iterable[Path],
) -> Case:
    """`case` with the command, the files and the variables that were given in place of its own.

    `outputs` are an earlier run's reports, which are no part of the program.
    """
    argv = case.command if command is None else words(command)
    if argv == (NO_COMMAND,):
        raise invalid(f"{case.name!r} has no command; say what to run, after -- or as program=")
    bare = all(path.startswith(_OURS) for path in case.files)
    if root is None and command is not None and bare and not _lives_elsewhere(argv):
        root = Path()
    variables = select_variables(env, ())
    _warn(variables.notes)
    if command is not None or variables.values:
        given = Case(
            command=[relocate(word, root) if root else word for word in argv],
            env=variables.values,
        )
        given = withhold(given, variables.secrets, {})
        case = attrs.evolve(case, command=given.command, env={**case.env, **given.env})
    case = attrs.evolve(case, secrets=[*case.secrets, *variables.secrets])
    if root is None:
        return case
    copy = snapshot(root)
    skipped = {os.path.relpath(path, root) for path in outputs}
    files = copy.files.only({*copy.files, *copy.files.folders} - skipped)
    ours = {path: blob for path, blob in case.files.blobs.items() if path.startswith(_OURS)}
    texts = [os.path.normpath(case.command[0]), *case.command]
    runtimes = select_runtimes(root, copy.excluded, copy.files, texts)
    return attrs.evolve(version(case, files.added(ours)), runtimes=runtimes, machine=None)


def _warn(notes: Iterable[Note]) -> None:
    for note in notes:
        if note.kind == "warning":
            warn(note.message)


def _lives_elsewhere(argv: Sequence[str]) -> bool:
    """Whether a command names its program by a path, and nothing in the current folder."""
    named = [word for word in argv if os.path.exists(word) and not is_python(word)]
    return bool(named) and all(
        os.path.isabs(w) and not Path(w).is_relative_to(Path.cwd()) for w in named
    )


def _incident(path: Path, passphrase: sealed.Passphrase | None) -> Case | None:
    files = infernosim.files_of(path, passphrase)
    if files is None:
        return None
    redactor = Redactor()
    tape = infernosim.tape_of(files, str(path), redactor)
    places = {infernosim.PLAN: _PLAN, infernosim.SPANS: otel.PATH}
    case = Case(
        command=[NO_COMMAND],
        name=path.resolve().name if path.is_dir() else path.stem,
        files=Files.of({place: files[name] for name, place in places.items() if name in files}),
        secrets=STARTING_KEYS,
        timeout=_INCIDENT_SECONDS,
        predicate=exit_code(0),
    )
    case = withhold(tape_settings.with_tape(case, tape), {}, redactor.learned)
    _warn(case.notes)
    return case


def _not_an_incident(path: Path) -> FailariumError:
    if not path.exists():
        return invalid(f"{path} does not exist")
    what = f"a folder, plain or sealed, with {infernosim.OUTBOUND} or {infernosim.MCP} in it"
    return FailariumError(f"{path} is not an incident, which is {what}", code="format_error")
