"""A move made of edits to spans of a text."""

from collections.abc import Iterable, Sequence

from failarium.sdk._reducer import Move, drop

__all__ = ["edit_spans"]


def edit_spans(
    text: str,
    changes: Sequence[Sequence[tuple[int, int, str]]],
    *,
    name: str = "",
    fine: bool = False,
) -> Move[str]:
    """A move in which any of `changes` may be made to `text`, and many at once.

    A change is a list of edits that are only made together, such as the removal of both brackets
    of a pair. The edit `(start, end, new)` puts `new` in the place of `text[start:end]`. Where
    edits overlap, the one that starts first has its way. `name` and `fine` are as for `drop`.
    """

    # To the engine, making a change is dropping it from the list of those still to be made.
    def rebuild(unmade: list[int]) -> str:
        made = sorted(set(range(len(changes))).difference(unmade))
        return _edited(text, (edit for index in made for edit in changes[index]))

    return drop(range(len(changes)), rebuild, name=name, fine=fine)


def _edited(text: str, edits: Iterable[tuple[int, int, str]]) -> str:
    parts: list[str] = []
    at = 0
    for start, end, new in sorted(edits, key=lambda edit: (edit[0], -edit[1])):
        if start >= at:
            parts += text[at:start], new
        at = max(at, end)
    return "".join([*parts, text[at:]])
