"""Recording a command where it is, as `failarium record` does.

It is a capture with one difference: the run has the user's own folder, variables and streams. What
a capture is told beforehand is therefore found out afterwards, from what the run used.
"""

import math
import os
import random
import re
from collections.abc import Iterable
from functools import partial

import attrs

from failarium._cases.host_inputs import Variables, relocate, select_runtimes, select_variables
from failarium._cases.remove_secrets import searchable
from failarium._model.case import Case
from failarium._model.manifest import PIPED_VARIABLE
from failarium._model.outcome import Outcome
from failarium._model.predicates.process import same_failure
from failarium._model.signature import ROOT
from failarium._redact import names
from failarium._redact.secrets import PROVIDER_KEYS, Redactor, placeholder
from failarium._runner.console import PASSWORD, Console
from failarium._runner.environment import HOST_VARIABLES
from failarium._runner.options import RunSettings
from failarium._runner.python.usage import PythonUsage
from failarium._traffic import id_shapes
from failarium._util import limits
from failarium._util.blob import Blob
from failarium._wire import providers
from failarium._workflows.capture.draft import CaseDraft
from failarium._workflows.capture.needed_variables import Needs, dotenv_files

_SLACK, _LEAST_TIMEOUT = 3, 60
"""A replay may take this many times as long as the recorded run, and at least so many seconds."""
_LEAST_HANG_SECONDS = 2
_LONG_TOKEN = 20


class InPlace:
    """One recorded run. It is made in two steps, since a run that passed may need no case."""

    def __init__(
        self, draft: CaseDraft, console: Console, env: Iterable[str], secrets: Iterable[str]
    ) -> None:
        self._console, self._usage = console, PythonUsage()
        files = dotenv_files(draft.root, draft.copy)
        self._needs = Needs(draft.case, files)
        likely = self._needs.likely()
        known = {
            name: value for values in (*files.values(), likely) for name, value in values.items()
        }
        self._chosen = select_variables(env, secrets, source=known, keys=())
        # The program can print any of these, whether or not it needs them.
        self._credentials = {
            value: name
            for values in (*files.values(), os.environ)
            for name, value in values.items()
            if _is_credential(name, value)
        }
        named = {name: known[name] for name in self._credentials.values()}
        self._redactor = Redactor(searchable(draft.case, {**named, **self._chosen.secrets}))
        for value, name in self._credentials.items():
            self._redactor.learn(name, value)
        console.on_password = partial(self._redactor.learn, PASSWORD)

        # A loader leaves a variable that is set alone, so one in `.env` can be redirected too.
        bases = dict(draft.tape.base_urls)
        bases |= {
            n: likely[n] for n in providers.VARIABLES if providers.base_url(n, likely.get(n, ""))
        }
        self._draft = attrs.evolve(
            draft,
            case=attrs.evolve(draft.case, fixed_env=_conditions()),
            tape=attrs.evolve(draft.tape, base_urls=sorted(bases.items())),
        )

    def run(self) -> Outcome:
        console = self._console
        stdout, stderr = (partial(console.show, descriptor) for descriptor in console.outputs)
        settings = RunSettings(console=console, show=(stdout, stderr), usage=self._usage)
        return self._draft.run(attrs.evolve(settings, redactor=self._redactor))

    def case(self, outcome: Outcome) -> Case:
        draft, variables = self._draft, self._variables()
        case = attrs.evolve(
            draft.case,
            files=draft.case.files.added(self._dotenv(variables)),
            env={name: relocate(value, draft.root) for name, value in variables.values.items()},
            secrets=variables.secrets,
            stdin=self._console.stdin,
            timeout=_timeout(outcome),
            runtimes={**self._launched_environment(), **draft.case.runtimes},
        )
        if not self._console.reads_a_file:
            case = attrs.evolve(case, fixed_env={**case.fixed_env, PIPED_VARIABLE: "1"})
        if os.path.basename(case.command[0]) == "uv":  # Or it would install the workspace's copy.
            case = attrs.evolve(case, fixed_env={**case.fixed_env, "UV_NO_SYNC": "1"})
        if self._console.in_terminal and outcome.exit_code and case.predicate is None:
            case = attrs.evolve(case, predicate=same_failure())  # A replay prints no colours.
        notes = tuple(note for note in draft.copy.notes if note.kind != "excluded")  # `.env`
        copy = attrs.evolve(draft.copy, notes=notes)
        draft = attrs.evolve(draft, case=case, variables=variables, copy=copy)
        learned = {**self._credentials, **self._redactor.learned}
        learned = {value: name for value, name in learned.items() if name not in variables.secrets}
        return draft.finish(outcome, self._usage, learned, in_place=True)

    def _launched_environment(self) -> dict[str, str]:
        """The virtual environment in the root that a launcher such as `uv run` found by itself."""
        python, draft = self._usage.python, self._draft
        if python is None or os.path.dirname(python) in os.get_exec_path():
            return {}
        program = relocate(python, draft.root).removeprefix(f"{ROOT}/")
        return select_runtimes(draft.root, draft.copy.excluded, draft.case.files, [program])

    def _variables(self) -> Variables:
        needed = self._needs.variables(self._usage)
        on_tape = {name for name, url in self._draft.tape.base_urls if needed.get(name) == url}
        skipped = {*HOST_VARIABLES, *on_tape}
        needed = {name: value for name, value in needed.items() if name not in skipped}
        hidden = {n: value for n, value in needed.items() if _is_credential(n, value)}
        chosen = self._chosen
        hidden |= chosen.secrets
        needed |= chosen.values
        values = {name: value for name, value in needed.items() if name not in hidden}
        return Variables(values, hidden, tuple(n for n in chosen.notes if n.kind == "warning"))

    def _dotenv(self, variables: Variables) -> dict[str, Blob]:
        """Each file that the program opens by name, with only the variables that it needs."""
        files = {}
        for path in self._needs.named_files():
            lines = [
                _assignment(name, placeholder(name) if name in variables.secrets else value)
                for name, value in self._needs.files[path].items()
                if name in {*variables.secrets, *variables.values, *providers.VARIABLES}
                or self._needs.is_mentioned(name, self._usage)
            ]
            files[path] = Blob.of("".join(lines))
        return files


def _assignment(name: str, value: str) -> str:
    """A line that shells and the loaders of `.env` all read alike."""
    if not re.fullmatch(r"[\w@%+=:,./-]*", value):
        value = '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'
    return f"{name}={value}\n"


def _is_credential(name: str, value: str) -> bool:
    """Nobody chose to store these variables, so what looks like a token is one by any name."""
    is_token = re.fullmatch(rf"[\w+=-]{{{_LONG_TOKEN},}}", value) and not names.is_readable(value)
    is_id = re.fullmatch(id_shapes.UUID, value) or names.names_something_else(name)
    is_named = name in PROVIDER_KEYS or names.holds_secret(name, value)
    return bool(value and (is_named or (is_token and not is_id)))


def _conditions() -> dict[str, str]:
    """The locale, the time zone and the seed of Python's hashes, for every run to have the same."""
    fixed = {n: v for n, v in os.environ.items() if re.fullmatch(r"LANG(?:UAGE)?|LC_\w+|TZ", n)}
    zone = os.path.realpath("/etc/localtime").partition("/zoneinfo/")[2]
    seed = os.environ.get("PYTHONHASHSEED", "")
    # A random one, as the program would have had: a failure may depend on the order of a set.
    fixed["PYTHONHASHSEED"] = (
        seed if seed.isdigit() else str(random.SystemRandom().randrange(2**32))
    )
    return ({"TZ": zone} if zone else {}) | fixed


def _timeout(outcome: Outcome) -> int:
    if outcome.timed_out:
        seconds = max(outcome.seconds, _LEAST_HANG_SECONDS)
    else:
        seconds = max(_SLACK * outcome.seconds, _LEAST_TIMEOUT)
    return min(math.ceil(seconds), limits.TIMEOUT_SECONDS)
