"""Turning spans of text into moves."""

import itertools
from collections.abc import Callable, Sequence

from failarium import sdk
from failarium_plugins.reducers._layout import Piece


def drop_pieces(text: str, pieces: Sequence[Piece], name: str) -> sdk.Move[str]:
    """Any of `pieces`, which are in order and apart, may go from `text`."""
    return sdk.drop(pieces, keeper(text, pieces), name=name)


def keeper(text: str, pieces: Sequence[Piece]) -> Callable[[list[Piece]], str]:
    """A function that gives `text` with only some of `pieces`."""
    edges = zip(
        [0, *(p.after for p in pieces)], [*(p.start for p in pieces), len(text)], strict=True
    )
    fixed = [(start, end) for start, end in edges if start < end]

    def rebuild(kept: list[Piece]) -> str:
        spans = [
            (piece.start, piece.after if later and later.group == piece.group else piece.end)
            for piece, later in itertools.pairwise([*kept, None])
            if piece
        ]
        return "".join([text[start:end] for start, end in sorted(spans + fixed)])

    return rebuild
