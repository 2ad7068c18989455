"""Taking secrets out of a case, and saying where they were."""

from collections import defaultdict
from collections.abc import Mapping

import attrs

from failarium._model.blob import Blob, Spool
from failarium._model.case import Case, Note
from failarium._model.errors import invalid
from failarium._model.files import Files
from failarium._model.outcome import STREAMS
from failarium._model.predicates.base import to_data
from failarium._traffic.secrets import Redactor

_MOST_NAMED = 5


def withhold(case: Case, secrets: Mapping[str, str], learned: Mapping[str, str]) -> Case:
    """`case` with a placeholder wherever it held one of `secrets`, or anything like a key.

    `learned` has the values, and the names, of the credentials that its traffic carried.
    """
    search = _Search(secrets, learned)
    search.found(case.expected.redacted, "the output or the traffic" if case.tape else "the output")
    bases = [(name, search.text(url, f"the variable {name}")) for name, url in case.tape.base_urls]
    if any(search.holds(repr(to_data(predicate))) for predicate in case._predicates()):
        raise invalid("the predicate quotes a secret, and a case stores its predicate; reword it")
    renamed = {
        path: search.text(path, "a file's name") for path in [*case.files, *case.files.folders]
    }
    # Output was redacted as it came, which may have been before the traffic showed a credential.
    stdout, stderr = (
        search.blob(blob, "the output") if learned else blob
        for blob in map(case.expected.stream, STREAMS)
    )
    clean = attrs.evolve(
        case,
        expected=attrs.evolve(case.expected, stdout=stdout, stderr=stderr),
        command=[search.text(word, "the command") for word in case.command],
        env={name: search.text(value, f"the variable {name}") for name, value in case.env.items()},
        files=Files.of(
            {renamed[p]: search.blob(blob, renamed[p]) for p, blob in case.files.blobs.items()},
            executable=(renamed[path] for path in case.files.executable),
            folders=(renamed[path] for path in case.files.folders),
        ),
        tape=attrs.evolve(case.tape, base_urls=bases),
        stdin=case.stdin and search.blob(case.stdin, "standard input"),
        cwd=search.text(case.cwd, "a file's name"),
        name=search.text(case.name, "the case's name"),
        description=search.text(case.description, "the description"),
    )
    notes = [Note(note.kind, search.text(note.message, None)) for note in case.notes]
    return attrs.evolve(clean, notes=(*notes, *search.notes()))


class _Search:
    def __init__(self, secrets: Mapping[str, str], learned: Mapping[str, str]) -> None:
        self._redactor = Redactor(secrets)
        for value, name in learned.items():
            self._redactor.learn(name, value)
        self._spool = Spool()
        self._named = set(secrets)
        self._places: dict[str, dict[str, None]] = defaultdict(dict, {name: {} for name in secrets})

    def holds(self, text: str) -> bool:
        return self.text(text, None) != text

    def text(self, text: str, place: str | None) -> str:
        self._redactor.found.clear()
        clean = self._redactor.scrub_text(text)
        if place:
            self.found(self._redactor.found, place)
        return clean

    def blob(self, blob: Blob, place: str) -> Blob:
        self._redactor.found.clear()
        # Most files hold no secret, so look before making a copy.
        if not any(self._redactor.found for _ in self._redactor.stream(blob.chunks())):
            return blob
        clean = self._spool.add(self._redactor.stream(blob.chunks()))
        self.found(self._redactor.found, place)
        return clean

    def found(self, names: set[str] | frozenset[str], place: str) -> None:
        for name in sorted(names):
            self._places[name][place] = None

    def notes(self) -> list[Note]:
        notes = []
        for name, found in self._places.items():
            places, more = list(found)[:_MOST_NAMED], len(found) - _MOST_NAMED
            where = ", ".join(places) + (f" and {more:,} more" if more > 0 else "")
            if name not in self._named:
                message = f"what looks like a secret ({name}) was removed from {where}"
            else:
                message = f"{name} is stored by name only"
                message += f"; its value was removed from {where}" if places else ""
            notes.append(Note("secret", message))
        return notes
