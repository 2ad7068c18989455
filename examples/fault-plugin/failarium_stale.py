"""A fault action that makes a tool's answer look as if it came from an old cache."""

from datetime import date, timedelta
from typing import Any

import attrs

from failarium import sdk


@attrs.frozen(kw_only=True)
class Backdate:
    """Moves each ISO date or time that `path` selects into the past."""

    path: str = attrs.field(default="$..*", validator=sdk.check_path)
    days: int = attrs.field(default=30, validator=attrs.validators.gt(0))

    def apply(self, response: sdk.Response, meaning: sdk.Target, /) -> sdk.Delivery | None:
        events = [
            event.with_json(sdk.edit_json(value, self.path, self._earlier)) if value else event
            for event in sdk.read_events(response)
            for value in [event.json()]
        ]
        edited = sdk.write_events(response, events)
        return None if edited.body == response.body else sdk.Delivery(edited)

    def _earlier(self, value: Any) -> Any:
        try:
            return f"{date.fromisoformat(value[:10]) - timedelta(self.days)}{value[10:]}"
        except (TypeError, KeyError, ValueError, OverflowError):
            return value
