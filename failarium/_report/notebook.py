"""Rich views of values, for notebooks. Their styles apply inside the view and nowhere else."""

from functools import partial
from typing import Any

from failarium._report import excerpts
from failarium._report.case import outline
from failarium._report.pages import environment, render
from failarium._report.plot import plot
from failarium._report.timeline import Room, timeline
from failarium._util.to_json import shown_members
from failarium._util.wording import brief

_ROOM = Room(first=1, last=3, troubled=3, text=600, folded_lines=200, folded_text=20_000)
"""A view is saved with its notebook, so it holds far less than a page does."""


def view(value: object) -> str:
    """By the macro named after the value's class or its nearest base. `object` lists its fields."""
    macros = environment().get_template("views.html").make_module(_HELPERS)
    names = (cls.__name__ for cls in type(value).__mro__)
    macro = next(getattr(macros, name) for name in names if hasattr(macros, name))
    return render("notebook.html", content=macro(value))


def _fields(value: object) -> dict[str, str]:
    found = shown_members(value)
    return {name: brief(item, 300) for name, item in found.items() if item not in (None, (), "")}


_HELPERS: dict[str, Any] = {
    "ends": partial(excerpts.of_value, most=4000),
    "fields": _fields,
    "outline": partial(outline, room=_ROOM),
    "output": partial(excerpts.of_blob, most=4000),
    "plot": plot,
    "timeline": partial(timeline, room=_ROOM),
    "unmarked": excerpts.Marker(),
}
