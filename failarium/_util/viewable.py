"""How a value shows itself in a notebook. This is the one import that points up, and it is lazy."""


class Viewable:
    """Has a rich view: the macro of its class's name in `_report/templates/views.html`."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        from failarium._report.notebook import view

        return view(self)
