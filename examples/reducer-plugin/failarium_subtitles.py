"""A reducer for SubRip subtitles, whose cues must stay numbered from 1."""

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from failarium import sdk

_CUE = re.compile(r"\d+\n(.+ --> .+)\n(.+(?:\n.+)*)\n\n")


class Cue(NamedTuple):
    times: str
    text: str


class Subtitles:
    patterns = ("*.srt",)

    def parse(self, data: bytes) -> list[Cue]:
        cues = [Cue(*found) for found in _CUE.findall(data.decode())]
        if self.dump(cues) != data:  # Failarium then reduces the file as text, and loses nothing.
            raise ValueError("these are not numbered cues, each followed by a blank line")
        return cues

    def dump(self, value: list[Cue]) -> bytes:
        cues = (f"{number}\n{cue.times}\n{cue.text}\n\n" for number, cue in enumerate(value, 1))
        return "".join(cues).encode()

    def moves(self, value: list[Cue]) -> Iterator[sdk.Move[list[Cue]]]:
        yield sdk.drop(value, list, name="cues")
        for index, cue in enumerate(value):
            yield sdk.part(cue.text, partial(_with_text, value, index), reducer="text")


def _with_text(cues: list[Cue], index: int, text: str) -> list[Cue]:
    # A blank line would end the cue, and a cue needs some text.
    text = "\n".join(filter(None, text.split("\n"))) or "."
    return [*cues[:index], cues[index]._replace(text=text), *cues[index + 1 :]]
