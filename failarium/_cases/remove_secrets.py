"""Taking secrets out of a case, saying where they were, and warning where that may break it."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import unquote

import attrs

from failarium._cases.walk import CasePart, edit_inputs
from failarium._model.case import Case, Note
from failarium._model.file_roles import is_program
from failarium._model.outcome import STREAMS
from failarium._model.predicates.base import stored_predicate
from failarium._redact import http_credentials, names, passwords, stand_ins
from failarium._redact.compressed import unpacked
from failarium._redact.http_credentials import NamedValue
from failarium._redact.messages import MessageRedactor
from failarium._redact.paths import PathMask
from failarium._redact.secrets import PROVIDER_KEYS, Redactor, findable, is_jwt, placeholder
from failarium._util import limits
from failarium._util.blob import Blob, Spool
from failarium._util.errors import invalid
from failarium._util.wording import some
from failarium._wire import providers

_MOST_NAMED = 5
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
_SHAPE_WARNINGS = {
    "jwt": "a JWT lost its signature and its personal claims, so a program that verifies it may "
    "not replay; if the program reads when it expires, capture and replay with --clock",
    "private-key": "a private key was removed, so a program that loads it may not replay",
}


def secrets_at_hand(case: Case) -> dict[str, str]:
    """The values that this process has of the case's secrets, and of provider keys."""
    wanted = (*case.secrets, *PROVIDER_KEYS)
    return {name: os.environ[name] for name in wanted if os.environ.get(name)}


def searchable(case: Case, secrets: Mapping[str, str]) -> dict[str, str]:
    """Those of `secrets` that can be replaced without rewriting ordinary words or the code."""
    return {name: value for name, value in secrets.items() if not is_ordinary(case, value.strip())}


def withhold(case: Case, secrets: Mapping[str, str], learned: Mapping[str, str]) -> Case:
    """`case` with a placeholder wherever it held one of `secrets`, or anything like a key.

    `learned` has the values, and the names, of the credentials that its traffic carried.
    """
    embedded = list(_embedded_passwords(case, Redactor(secrets)))
    unnamed = {password.value: password.name for _, password in embedded} | dict(learned)
    search = _SecretRemover(case, secrets, unnamed)
    search.found(case.expected.redacted, "the output or the traffic" if case.tape else "the output")
    bases = [(name, search.text(url, CasePart("env", name))) for name, url in case.tape.base_urls]
    if any(search.holds(repr(stored_predicate(predicate))) for predicate in case._predicates()):
        raise invalid("the predicate quotes a secret, and a case stores its predicate; reword it")
    # Output and traffic were redacted as they came, which may have been before a value was known.
    stdout, stderr = (
        search.blob(blob, CasePart("stdout")) if unnamed else blob
        for blob in map(case.expected.stream, STREAMS)
    )
    tape = attrs.evolve(case.tape, base_urls=bases)
    clean = attrs.evolve(
        edit_inputs(case, search),
        expected=attrs.evolve(case.expected, stdout=stdout, stderr=stderr),
        tape=MessageRedactor(search.redactor, PathMask()).tape(tape) if embedded else tape,
    )
    notes = [Note(note.kind, search.text(note.message, None)) for note in case.notes]
    warnings = [*search.warnings, *_about_embedded(embedded, search.redactor)]
    notes += [*search.notes(), *(Note("warning", text) for text in dict.fromkeys(warnings))]
    return attrs.evolve(clean, notes=tuple(notes))


def is_ordinary(case: Case, value: str) -> bool:
    """Whether a value is a default such as "postgres", or a word that the program has as code."""
    if names.is_default_password(value):
        return True
    if not (value.isidentifier() and names.is_words(value)):
        return False
    # After a quote, a colon or an equals sign it is the password itself, as in "user:word@host".
    as_code = re.compile(rb"""(?<!["':=])""" + re.escape(value.encode()))
    programs = (blob for path, blob in case.files.blobs.items() if is_program(case, path))
    return any(as_code.search(blob.read(0, limits.REGEX_BYTES)) for blob in programs)


def _embedded_passwords(case: Case, named: Redactor) -> Iterator[tuple[CasePart, NamedValue]]:
    """The passwords inside variables that are connection strings, and in credential files.

    What `named` replaces anyway is passed over, so that it keeps its own placeholder.
    """
    for name in sorted(case.env.keys() - providers.VARIABLES):
        text = named.scrub(os.fsencode(case.env[name]))
        for _, _, value in passwords.IN_CONNECTION_STRINGS.find(text, 0):
            yield CasePart("env", name), NamedValue(f"{name}-password", unquote(value))
    for detector in passwords.IN_CREDENTIAL_FILES:
        for path in filter(detector.applies_to, case.files):
            stem = re.sub(r"[^A-Za-z0-9]", "", posixpath.basename(path))
            text = named.scrub(case.files.blobs[path].read(0, limits.REGEX_BYTES))
            for number, (_, _, value) in enumerate(detector.find(text, 0), 1):
                yield CasePart("file", path), NamedValue(f"{stem}-{number}", value)


def _about_embedded(
    embedded: Iterable[tuple[CasePart, NamedValue]], redactor: Redactor
) -> Iterator[str]:
    for part, password in embedded:
        if password.value in redactor.learned:
            yield f"a password in {part.name} was removed, so a replay cannot log in with it"
        else:
            option = f"--{'secret' if part.kind == 'env' else 'exclude'} {part.name}"
            yield f"{part.name} is stored with a password in it; to withhold it, {option}"


class _SecretRemover:
    def __init__(self, case: Case, secrets: Mapping[str, str], unnamed: Mapping[str, str]) -> None:
        self.warnings: list[str] = []
        searched = searchable(case, secrets)
        self.redactor = Redactor(searched)
        self._named = {name: findable(name, value) for name, value in secrets.items()}
        for name, value in secrets.items():
            if self._named[name] and name not in searched:
                self._warn_of_word(name)
            elif is_jwt(value) and name not in PROVIDER_KEYS:
                self._warn(f"{name} is a JWT, but its placeholder is none")
        for value, name in unnamed.items():
            if not is_ordinary(case, value):
                self.redactor.learn(name, value)
            elif not names.is_default_password(value):
                self._warn_of_word(name)
        values = [*searched.items(), *((name, value) for value, name in unnamed.items())]
        self._wordy = {name for name, value in values if names.is_words(value)} - {*PROVIDER_KEYS}
        self._fitted = stand_ins.fitted(self.redactor.spans, binary=False)
        self._spool = Spool()
        self._places: dict[str, dict[str, None]] = defaultdict(dict, {name: {} for name in secrets})

    def holds(self, text: str) -> bool:
        return self.text(text, None) != text

    def text(self, text: str, part: CasePart | None) -> str:
        self.redactor.found.clear()
        clean = self.redactor.scrub_text(text, self._fitted)
        if part and part.kind == "env" and part.name in providers.VARIABLES:
            clean = http_credentials.in_url(clean, self._hide)  # Nobody chose to store these.
        if part:
            self.found(self.redactor.found, _PLACES[part.kind].format(part.name))
        return clean

    def _hide(self, named: NamedValue) -> str:
        self.redactor.found.add(named.name)
        return placeholder(named.name)

    def blob(self, blob: Blob, part: CasePart) -> Blob:
        found, place = self.redactor.found, _PLACES[part.kind].format(part.name)
        clean = blob
        # Most files hold no secret, so look before making a copy.
        if self._holds_any(blob.chunks()):
            clean = self._without_secrets(blob, part, place)
            self.found(found, place)
        if self._holds_any(unpacked(clean)):
            self.warnings.append(
                f"{place} is stored with a secret ({min(found)}) in it, since it is compressed; "
                "to withhold it, exclude the file"
            )
        return clean

    def _holds_any(self, chunks: Iterable[bytes]) -> bool:
        self.redactor.found.clear()
        return any(self.redactor.found for _ in self.redactor.stream(chunks))

    def _without_secrets(self, blob: Blob, part: CasePart, place: str) -> Blob:
        if part.kind == "stdout":
            return self._spool.add(self.redactor.stream(blob.chunks()))
        clean = stand_ins.edited(blob, self.redactor, self._spool)
        if stand_ins.is_binary(blob.read(0, stand_ins.SNIFF)):
            self._warn(f"a secret in {place}, which is not text, was overwritten")
        for name in sorted(self.redactor.found & self._wordy):
            self._warn(
                f"the value of {name} is made of ordinary words, and was replaced in {place}"
            )
        return clean

    def found(self, secrets: set[str] | frozenset[str], place: str) -> None:
        for name in sorted(secrets):
            self._places[name][place] = None
            if name in _SHAPE_WARNINGS:
                self.warnings.append(_SHAPE_WARNINGS[name])

    def _warn(self, cause: str) -> None:
        self.warnings.append(f"{cause}, so the case may no longer replay")

    def _warn_of_word(self, name: str) -> None:
        self.warnings.append(f"the value of {name} is an ordinary word, so it was not searched for")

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
