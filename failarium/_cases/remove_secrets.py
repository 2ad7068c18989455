"""Taking secrets out of a case, and saying where they were."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping

import attrs

from failarium._cases.walk import CasePart, edit_inputs
from failarium._model.case import Case, Note
from failarium._model.outcome import STREAMS
from failarium._model.predicates.base import stored_predicate
from failarium._redact import http_credentials
from failarium._redact.secrets import PREFIX, PROVIDER_KEYS, Redactor, findable, placeholder
from failarium._util.blob import Blob, Spool
from failarium._util.errors import invalid
from failarium._util.wording import some
from failarium._wire import providers

_MOST_NAMED = 5
_URL_PASSWORD = re.compile(rf"://[^/@:\s]*:(?!{PREFIX})[^/@\s]+@")
_PLACES = {
    "command": "the command",
    "file": "{}",
    "path": "a file's name",
    "exclude": "a pattern of files to leave out",
    "stdin": "standard input",
    "env": "the variable {}",
    "stdout": "the output",
    "fault": "the fault {}",
    "rules": "the rules of the plan",
    "name": "the case's name",
    "description": "the description",
}


def secrets_at_hand(case: Case) -> dict[str, str]:
    """The values that this process has of the case's secrets, and of provider keys."""
    names = (*case.secrets, *PROVIDER_KEYS)
    return {name: os.environ[name] for name in names if os.environ.get(name)}


def withhold(case: Case, secrets: Mapping[str, str], learned: Mapping[str, str]) -> Case:
    """`case` with a placeholder wherever it held one of `secrets`, or anything like a key.

    `learned` has the values, and the names, of the credentials that its traffic carried.
    """
    search = _SecretRemover(secrets, learned)
    search.found(case.expected.redacted, "the output or the traffic" if case.tape else "the output")
    bases = [(name, search.text(url, CasePart("env", name))) for name, url in case.tape.base_urls]
    if any(search.holds(repr(stored_predicate(predicate))) for predicate in case._predicates()):
        raise invalid("the predicate quotes a secret, and a case stores its predicate; reword it")
    # Output was redacted as it came, which may have been before the traffic showed a credential.
    stdout, stderr = (
        search.blob(blob, CasePart("stdout")) if learned else blob
        for blob in map(case.expected.stream, STREAMS)
    )
    clean = attrs.evolve(
        edit_inputs(case, search),
        expected=attrs.evolve(case.expected, stdout=stdout, stderr=stderr),
        tape=attrs.evolve(case.tape, base_urls=bases),
    )
    notes = [Note(note.kind, search.text(note.message, None)) for note in case.notes]
    notes += [
        Note("warning", f"{name} is stored with a password in it; to withhold it, --secret {name}")
        for name, value in clean.env.items()
        if _URL_PASSWORD.search(value)
    ]
    return attrs.evolve(clean, notes=(*notes, *search.notes()))


class _SecretRemover:
    def __init__(self, secrets: Mapping[str, str], learned: Mapping[str, str]) -> None:
        self._redactor = Redactor(secrets)
        for value, name in learned.items():
            self._redactor.learn(name, value)
        self._spool = Spool()
        self._named = {name: findable(name, value) for name, value in secrets.items()}
        self._places: dict[str, dict[str, None]] = defaultdict(dict, {name: {} for name in secrets})

    def holds(self, text: str) -> bool:
        return self.text(text, None) != text

    def text(self, text: str, part: CasePart | None) -> str:
        self._redactor.found.clear()
        clean = self._redactor.scrub_text(text)
        if part and part.kind == "env" and part.name in providers.VARIABLES:
            clean = http_credentials.in_url(clean, self._hide)  # Nobody chose to store these.
        if part:
            self.found(self._redactor.found, _PLACES[part.kind].format(part.name))
        return clean

    def _hide(self, name: str, value: str) -> str:
        self._redactor.found.add(name)
        return placeholder(name)

    def blob(self, blob: Blob, part: CasePart) -> Blob:
        self._redactor.found.clear()
        # Most files hold no secret, so look before making a copy.
        if not any(self._redactor.found for _ in self._redactor.stream(blob.chunks())):
            return blob
        clean = self._spool.add(self._redactor.stream(blob.chunks()))
        self.found(self._redactor.found, _PLACES[part.kind].format(part.name))
        return clean

    def found(self, names: set[str] | frozenset[str], place: str) -> None:
        for name in sorted(names):
            self._places[name][place] = None

    def notes(self) -> list[Note]:
        notes = []
        for name, places in self._places.items():
            where = some(places, _MOST_NAMED)
            if name not in self._named:
                message = f"what looks like a secret ({name}) was removed from {where}"
            elif not self._named[name]:
                message = f"{name} is stored by name only; its value is too short to search for"
            else:
                message = f"{name} is stored by name only"
                message += f"; its value was removed from {where}" if places else ""
            notes.append(Note("secret", message))
        return notes
