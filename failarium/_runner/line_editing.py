"""The text that a user's keys leave, as a terminal or readline edits it. A replay reads that."""

import re

_KEY = re.compile(r"\x1b(?:\[[0-9;?]*[ -~]|O.)|\r\n|.", re.DOTALL)
_ESCAPES = {"A": "\x10", "B": "\x0e", "C": "\x06", "D": "\x02", "H": "\x01", "F": "\x05"}
"""The arrows, Home and End, as the control keys that mean the same."""
_DELETE = "\x1b[3~"


class _LineEditor:
    def __init__(self) -> None:
        self.text = ""
        self._left = self._right = ""
        """The line, on each side of the cursor."""
        self._history: list[str] = []
        self._back = 0

    def press(self, key: str) -> None:
        left, right = self._left, self._right
        if key in ("\r", "\n", "\r\n"):
            self.text += f"{left}{right}\n"
            self._history += filter(None, [left + right])
            self._left, self._right, self._back = "", "", 0
        elif key in ("\x10", "\x0e"):
            self._back = max(min(self._back + (1 if key == "\x10" else -1), len(self._history)), 0)
            self._left, self._right = self._history[-self._back] if self._back else "", ""
        else:
            self._left, self._right = _after(key, left, right)


def _after(key: str, left: str, right: str) -> tuple[str, str]:
    if key >= " " and key != "\x7f":
        return left + key, right
    edits = {
        "\t": (left + key, right),
        "\x01": ("", left + right),  # Ctrl-A
        "\x02": (left[:-1], left[-1:] + right),  # Ctrl-B
        "\x03": ("", ""),  # Ctrl-C
        "\x04": (left, right[1:]),  # Ctrl-D
        _DELETE: (left, right[1:]),
        "\x05": (left + right, ""),  # Ctrl-E
        "\x06": (left + right[:1], right[1:]),  # Ctrl-F
        "\b": (left[:-1], right),
        "\x7f": (left[:-1], right),
        "\x0b": (left, ""),  # Ctrl-K
        "\x15": ("", right),  # Ctrl-U
        "\x17": (re.sub(r"\S*\s*$", "", left, count=1), right),  # Ctrl-W
    }
    return edits.get(key, (left, right))


def edited(keys: bytes) -> bytes:
    """The lines that were entered."""
    editor = _LineEditor()
    for key in _KEY.findall(keys.decode(errors="surrogateescape")):
        editor.press(_ESCAPES.get(key[-1], key) if len(key) == 3 else key)
    return editor.text.encode(errors="surrogateescape")
