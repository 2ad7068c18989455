"""Rich views of values, for notebooks."""

from html import escape


def view(value: object) -> str:
    return f"<pre>{escape(repr(value))}</pre>"
