"""Finding plugins. The first-party ones are found exactly as anyone else's are."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import EntryPoint
from typing import Any, Generic, TypeVar

import attrs
import stevedore

from failarium._util.errors import FailariumError

P = TypeVar("P")


@attrs.frozen(kw_only=True)
class Installed:
    """One entry point, and what came of loading it."""

    kind: str
    name: str
    target: str
    plugin: Any = attrs.field(default=None, repr=False)
    error: str | None = None


@attrs.frozen
class Registry(Generic[P]):
    """The plugins of one kind. They load on first use, and a broken one harms no other."""

    kind: str
    group: str
    methods: tuple[str, ...]
    instantiate: bool = True
    """Whether an entry point's class is called, with no arguments, to give the plugin."""

    def installed(self) -> tuple[Installed, ...]:
        """Every entry point in the group, broken ones included, by name."""
        return _load(self)

    def working(self) -> Mapping[str, P]:
        return {entry.name: entry.plugin for entry in self.installed() if entry.error is None}

    def get(self, plugin: str | P) -> P:
        """The plugin of that name, or the given object once it is seen to fit."""
        if not isinstance(plugin, str):
            try:
                return self._checked(plugin)
            except TypeError as error:
                raise FailariumError(str(error), code="plugin_error") from error
        working = self.working()
        if plugin in working:
            return working[plugin]
        broken = next((entry for entry in self.installed() if entry.name == plugin), None)
        raise FailariumError(
            f"the {self.kind} {plugin!r} ({broken.target}) could not be loaded: {broken.error}"
            if broken
            else f"no {self.kind} is named {plugin!r}; installed: {', '.join(working)}",
            code="plugin_error",
        )

    def _checked(self, target: Any) -> P:
        plugin: P = target() if self.instantiate and isinstance(target, type) else target
        if missing := [name for name in self.methods if not callable(getattr(plugin, name, None))]:
            label = getattr(target, "__name__", type(target).__name__)
            raise TypeError(f"{label} is no {self.kind}: it lacks {', '.join(missing)}()")
        return plugin


class _Manager(stevedore.ExtensionManager[Any]):
    def _load_one_plugin(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super()._load_one_plugin(*args, **kwargs)
        except (AssertionError, SystemExit) as error:  # stevedore would let these end the host
            raise ImportError(repr(error)) from error


@cache
def _load(registry: Registry[Any]) -> tuple[Installed, ...]:
    found: list[Installed] = []

    def note(point: EntryPoint, plugin: Any = None, error: BaseException | None = None) -> None:
        why = None if error is None else f"{type(error).__name__}: {error}"
        found.append(
            Installed(
                kind=registry.kind, name=point.name, target=point.value, plugin=plugin, error=why
            )
        )

    manager = _Manager(
        registry.group, on_load_failure_callback=lambda _, point, error: note(point, error=error)
    )
    taken: dict[str, str] = {}
    # A name belongs to the first-party plugin, or else to the same one on every machine.
    for extension in sorted(manager, key=lambda e: (not is_first_party(e.plugin), e.module_name)):
        point = extension.entry_point
        try:
            if taken.setdefault(point.name, point.value) != point.value:
                raise ValueError(f"the name is taken by {taken[point.name]}")
            note(point, registry._checked(extension.plugin))
        except Exception as error:
            note(point, error=error)
    return tuple(sorted(found, key=lambda entry: entry.name))


def is_first_party(plugin: object) -> bool:
    return getattr(plugin, "__module__", "").startswith("failarium_plugins.")


REDUCERS: Registry[Any] = Registry("reducer", "failarium.reducers", ("parse", "dump", "moves"))
ADAPTERS: Registry[Any] = Registry("adapter", "failarium.adapters", ("describe",))
FAULTS: Registry[Any] = Registry("fault action", "failarium.faults", ("apply",), instantiate=False)
REGISTRIES = (REDUCERS, ADAPTERS, FAULTS)
