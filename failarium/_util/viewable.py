"""How a value shows itself in a notebook."""


class Viewable:
    """Has a rich view: the macro of its class's name in `_report/templates/views.html`."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        from importlib.metadata import entry_points  # slow to import, and seldom needed

        # Values lie below the reports and must not import them, so the reports plug themselves in.
        view = entry_points(group="failarium._views")["notebook"].load()
        return str(view(self))
