"""From adapters as users give them to objects, and to settings that a tape can store."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from failarium._model.tape import AdapterSetting
from failarium._util import validators
from failarium._util.errors import FailariumError, invalid
from failarium._util.plugins import ADAPTERS
from failarium.sdk._adapter import Adapter

AdapterLike = Adapter | str | Mapping[str, Any]
"""An adapter, an installed one's name, or `{"name": NAME, ...}` with options for its class."""


def instances(adapters: Iterable[AdapterLike]) -> tuple[Adapter, ...]:
    split = settings_of(adapters)
    return tuple(configured(item) if isinstance(item, AdapterSetting) else item for item in split)


def settings_of(adapters: Iterable[AdapterLike]) -> list[AdapterSetting | Adapter]:
    return [_setting(adapter) for adapter in validators.items(adapters, "adapters")]


def _setting(adapter: AdapterLike) -> AdapterSetting | Adapter:
    """An installed adapter as data that a tape can store, and any other as it is."""
    if isinstance(adapter, str | Mapping):
        options = {} if isinstance(adapter, str) else dict(adapter)
        name = adapter if isinstance(adapter, str) else options.pop("name", "generic")
    else:
        checked: Adapter = ADAPTERS.get(adapter)
        cls: type = type(checked)
        name = next(iter(ADAPTERS.names_of(cls)), "")
        if not (name and attrs.has(cls)):
            return checked
        options = {f.alias: getattr(checked, f.name) for f in attrs.fields(cls) if f.init}
    try:
        texts = [(key, json.dumps(value, default=sorted)) for key, value in sorted(options.items())]
    except TypeError as error:
        raise invalid(f"the options of the adapter {name!r} must be JSON values") from error
    if not isinstance(name, str):
        raise invalid(f"an adapter's name is text, not {name!r}")
    configured(setting := AdapterSetting(name=name, options=texts))
    return setting


def configured(setting: AdapterSetting) -> Adapter:
    """An installed adapter, built anew with the setting's options."""
    build = type(ADAPTERS.get(setting.name))
    try:
        adapter: Adapter = build(**{name: json.loads(text) for name, text in setting.options})
    except (TypeError, ValueError) as error:
        message = f"the adapter {setting.name!r} does not take these options: {error}"
        raise FailariumError(message, code="validation_error") from error
    return adapter
