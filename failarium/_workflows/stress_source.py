"""What `stress` works on: a case or an incident, its plan, and the program to put under it."""

import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import attrs

from failarium._archive import Archive, incident, otel, plans, sealed
from failarium._model.case import Case, Command, words
from failarium._model.errors import FailariumError, FailariumWarning, invalid
from failarium._model.files import Files
from failarium._model.plan import Plan
from failarium._model.predicates.process import exit_code
from failarium._model.rules import Matching, Rules
from failarium._runner.environment import is_python
from failarium._runner.run import NO_COMMAND
from failarium._traffic import actions, facts
from failarium._traffic.derive import derive
from failarium._traffic.secrets import Redactor
from failarium._workflows import recording
from failarium._workflows.selection import relocate, select_runtimes, select_variables
from failarium._workflows.snapshot import snapshot
from failarium._workflows.withhold import withhold
from failarium.sdk._plugins import ADAPTERS

Source = Case | str | os.PathLike[str]
PlanLike = Plan | str | os.PathLike[str]

_OURS = ".failarium/"
_PLAN = _OURS + incident.PLAN
_INCIDENT_SECONDS = 120
_KEYS = ("ANTHROPIC_API_KEY", "GEMINI_API_KEY", "OPENAI_API_KEY")
"""SDKs will not start without one, so an incident's program gets placeholders."""


def import_incident(path: str | os.PathLike[str], *, passphrase: str | bytes | None = None) -> Case:
    """An InfernoSIM incident, a folder or a sealed one, as a case that keeps its plan.

    The case has no command, so what runs it is given `program=`.
    """
    case = _incident(Path(path), passphrase)
    if case is None:
        raise _not_an_incident(Path(path))
    held = plans.parse(case.files[_PLAN], f"in {path}") if _PLAN in case.files else Matching()
    rules = held._rules() if isinstance(held, Plan) else Rules(matching=held)
    return attrs.evolve(case, rules=rules)


def stress_plan(
    source: Source,
    *,
    plan: PlanLike | None = None,
    passphrase: str | bytes | None = None,
    adapters: Iterable[recording.AdapterLike] = (),
) -> Plan:
    """The plan that `stress` would follow, once it is seen to be valid. Nothing is run.

    That is `plan`, or else an incident's own, or else one derived from the recording.
    """
    case = load(source, passphrase)
    if isinstance(plan, str | os.PathLike):
        chosen = plans.read(Path(plan))
    elif plan is None:
        own = _PLAN in case.files
        chosen = plans.parse(case.files[_PLAN], f"of {case.name}") if own else Matching()
    elif isinstance(plan, Plan):
        chosen = plan
    else:
        raise invalid(f"plan is a Plan or the path of a file, not {plan!r:.60}")
    if isinstance(chosen, Matching):
        chosen = derive(case.tape, chosen, recording.instances(adapters))
    actions.check(chosen.faults)
    known = {provider.name for provider in chosen.providers}
    known.update(*map(facts.provider_names, ADAPTERS.working().values()))
    for at, fault in enumerate(chosen.faults):
        if fault.select.provider and fault.select.provider not in known:
            where = f"$.agent.faults[{at}].select.provider"
            raise invalid(f"no provider or adapter is named {fault.select.provider!r} @ {where}")
    return chosen


def plan_file(source: Source, plan: PlanLike | None) -> Path | None:
    """The file that a reader of the reports would edit, if there is one."""
    if plan is not None:
        return None if isinstance(plan, Plan) else Path(plan)
    own = None if isinstance(source, Case) else Path(source, incident.PLAN)
    return own if own and own.is_file() else None


def load(source: Source, passphrase: sealed.Passphrase | None) -> Case:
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
    return case


def with_program(
    case: Case, command: Command | None, root: Path | None, env: Iterable[str]
) -> Case:
    """`case` with the command, the files and the variables that were given in place of its own."""
    argv = case.command if command is None else words(command)
    if argv == (NO_COMMAND,):
        raise invalid(f"{case.name!r} has no command; say what to run, after -- or as program=")
    bare = all(path.startswith(_OURS) for path in case.files)
    if root is None and command is not None and bare and not _lives_elsewhere(argv):
        root = Path()
    variables = select_variables(env, ())
    if root is not None:
        copy = snapshot(root)
        argv = tuple(relocate(word, root) for word in argv)
        ours = {path: blob for path, blob in case.files.blobs.items() if path.startswith(_OURS)}
        runtimes = select_runtimes(
            root, copy.excluded, copy.files, [os.path.normpath(argv[0]), *argv]
        )
        case = attrs.evolve(case, files=copy.files.added(ours), runtimes=runtimes, machine=None)
    for note in variables.notes:
        if note.kind == "warning":
            warnings.warn(note.message, FailariumWarning, stacklevel=3)
    case = attrs.evolve(
        case,
        command=argv,
        env={**case.env, **variables.values},
        secrets=[*case.secrets, *variables.secrets],
    )
    return (
        case
        if root is None and command is None and not variables.values
        else withhold(case, variables.secrets, {})
    )


def _lives_elsewhere(argv: Sequence[str]) -> bool:
    """Whether a command names its program by a path, and nothing in the current folder."""
    named = [word for word in argv if os.path.exists(word) and not is_python(word)]
    return bool(named) and all(
        os.path.isabs(w) and not Path(w).is_relative_to(Path.cwd()) for w in named
    )


def _incident(path: Path, passphrase: sealed.Passphrase | None) -> Case | None:
    files = incident.files_of(path, passphrase)
    if files is None:
        return None
    redactor = Redactor()
    tape = incident.tape_of(files, str(path), redactor)
    places = {incident.PLAN: _PLAN, incident.SPANS: otel.PATH}
    case = Case(
        command=[NO_COMMAND],
        name=path.resolve().name if path.is_dir() else path.stem,
        files=Files.of({place: files[name] for name, place in places.items() if name in files}),
        secrets=_KEYS,
        timeout=_INCIDENT_SECONDS,
        predicate=exit_code(0),
    )
    case = withhold(recording.with_tape(case, tape), {}, redactor.learned)
    for note in case.notes:
        if note.kind == "warning":
            warnings.warn(note.message, FailariumWarning, stacklevel=3)
    return case


def _not_an_incident(path: Path) -> FailariumError:
    if not path.exists():
        return invalid(f"{path} does not exist")
    what = f"a folder, plain or sealed, with {incident.OUTBOUND} or {incident.MCP} in it"
    return FailariumError(f"{path} is not an incident, which is {what}", code="format_error")
