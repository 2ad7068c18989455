from failarium_subtitles import Subtitles

import failarium as fa
from failarium.testing import check_reducer

FILM = "".join(
    f"{n}\n00:00:{n:02},000 --> 00:00:{n:02},900\nLine {n} of the film,\n{second}\n\n"
    for n, second in enumerate(["and more."] * 8 + ["<i>and more."] + ["and more."] * 3, 1)
).encode()


def test_it_keeps_the_reducer_contract():
    check_reducer(Subtitles(), [FILM])


def test_the_cue_that_is_left_becomes_the_first():
    def fails(files):
        cues = Subtitles().parse(files.get("film.srt", b""))
        return any("<i>" in cue.text for cue in cues)

    result = fa.reduce({"film.srt": FILM}, fails, reducer="files", reducers=[Subtitles()])

    assert result.value == {"film.srt": b"1\n00:00:09,000 --> 00:00:09,900\n<i>\n\n"}
