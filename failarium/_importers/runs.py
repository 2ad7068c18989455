"""Reading a trace with the importer that knows it, and choosing among its runs."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import attrs

from failarium._importers.entries import TraceEntry, entry
from failarium._importers.repeats import each_once
from failarium._importers.trace_file import RecordFile
from failarium._redact.secrets import Redactor
from failarium._util import limits
from failarium._util.errors import FailariumError, invalid, os_errors
from failarium._util.plugins import IMPORTERS, is_first_party
from failarium._util.wording import brief, count, some
from failarium.sdk._importer import Importer

ALL = "all"
_MOST_LISTED = 100
_GLANCE_RECORDS, _GLANCE_CHARACTERS = 100, 2 * limits.MIB


@attrs.frozen(kw_only=True)
class TracedRun:
    id: str
    calls: list[TraceEntry]
    missing: list[str]
    error: str | None
    """What its outermost span failed with."""

    @classmethod
    def of(cls, id: str, entries: list[TraceEntry]) -> "TracedRun":
        calls, ids = each_once(entries), {each.call.id for each in entries} - {""}
        roots = (each.call for each in entries if each.call.parent not in ids)
        last = max(roots, key=lambda call: call.end or call.start, default=None)
        is_http = any(each.kind == "http" for each in calls)
        told = entries if is_http else calls
        missing = dict.fromkeys(what for each in told for what in each.call.missing)
        return cls(id=id, calls=calls, missing=list(missing), error=last.error if last else None)

    def __str__(self) -> str:
        began = ""
        with suppress(ValueError, OverflowError, OSError):
            began = f"{datetime.fromtimestamp(self.calls[0].call.start, UTC):%Y-%m-%d %H:%M:%S}"
        calls = count(sum(each.kind != "tool" for each in self.calls), "call")
        ending = "" if self.error is None else f"failed: {Redactor().scrub_text(self.error)}"
        return "  ".join(filter(None, [brief(self.id), began, calls, brief(ending, 80)]))


def read_runs(path: Path, wanted: str | None, given: Importer | str | None) -> list[TracedRun]:
    """The only run in a file, the one whose id begins with `wanted`, or all of them."""
    with os_errors(f"cannot read {path}"):
        limits.check(str(path), path.stat().st_size, limits.IMPORT_BYTES)
    if not path.is_file():
        raise invalid(f"{path} is not a file; a trace is read more than once, so save it first")
    importer = _recognised(path) if given is None else IMPORTERS.get(given)
    entries: defaultdict[str, list[TraceEntry]] = defaultdict(list)
    with _errors_of(importer, path):
        for number, call in enumerate(importer.read(RecordFile(path, scans_first=True)), 1):
            limits.check(str(path), number, limits.LOG_RECORDS, "calls and spans")
            is_wanted = wanted in (None, ALL) or call.run.startswith(wanted)
            entries[call.run].append(entry(call, is_wanted=is_wanted))
    runs = [TracedRun.of(id, found) for id, found in entries.items()]
    full = [run for run in runs if any(each.has_content for each in run.calls)]
    if not full:
        raise _empty(path, runs, entries)
    full.sort(key=lambda run: run.calls[0].call.start)
    chosen = [run for run in full if wanted in (None, ALL) or run.id.startswith(wanted or "")]
    chosen = [run for run in chosen if run.id == wanted] or chosen
    if len(chosen) == 1 or wanted == ALL:
        return chosen
    raise _choice(path, wanted, chosen or full, is_found=bool(chosen))


def _recognised(path: Path) -> Importer:
    """An importer of another format may take all of the file for one record. So at first, none
    gets a long one."""
    importers = IMPORTERS.working()
    for longest in (_GLANCE_CHARACTERS, limits.RECORD_CHARACTERS):
        glance = RecordFile(path, longest_record=longest, glance=_GLANCE_RECORDS)
        errors = []
        for importer in sorted(importers.values(), key=is_first_party):
            try:
                with _errors_of(importer, path):
                    if importer.recognises(glance):
                        return importer  # type: ignore[no-any-return]
            except FailariumError as error:
                # A copy, since its traceback holds all that was read.
                errors.append(FailariumError(str(error), code=error.code))
        if all(error.code != "limit_exceeded" for error in errors):
            break
    if errors:
        raise errors[0]
    message = f"{path} holds no record that an importer knows; installed: {some(importers)}"
    raise FailariumError(message, code="format_error")


@contextmanager
def _errors_of(importer: Importer, path: Path) -> Iterator[None]:
    try:
        with limits.memory_errors(str(path)):
            yield
    except FailariumError:
        raise
    except RecursionError:
        raise FailariumError(f"{path} is nested too deeply", code="limit_exceeded") from None
    except ValueError as error:
        raise FailariumError(f"{path} is not valid: {brief(error)}", code="format_error") from error
    except Exception as error:
        message = f"the importer {type(importer).__name__} failed on {path}: {brief(repr(error))}"
        raise FailariumError(message, code="plugin_error") from error


def _empty(path: Path, runs: list[TracedRun], spans: dict[str, list[TraceEntry]]) -> FailariumError:
    models = [each for run in runs for each in run.calls if each.kind == "model"]
    told = models or [each for found in spans.values() for each in found]
    missing = next((what for each in told for what in each.call.missing if ";" in what), None)
    held = f"{count(len(models), 'model call')} but no content" if models else "no model call"
    why = f". Not recorded: {missing}" if missing else ""
    return FailariumError(f"{path} holds {held}{why}", code="format_error")


def _choice(
    path: Path, wanted: str | None, runs: list[TracedRun], *, is_found: bool
) -> FailariumError:
    failed_first = sorted(runs, key=lambda run: run.error is None)
    lines = [f"  {run}" for run in failed_first[:_MOST_LISTED]]
    lines += [f"  and {len(runs) - _MOST_LISTED:,} more"] * (len(runs) > _MOST_LISTED)
    held = f"holds {count(len(runs), 'run')}" if is_found else f"has no run {wanted!r}"
    advice = f"choose with --run ID (run=), or take them together with --run {ALL}"
    return invalid("\n".join([f"{path} {held}; {advice}", *lines]))
