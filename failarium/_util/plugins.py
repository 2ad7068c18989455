"""Finding plugins. The first-party ones are found exactly as anyone else's are."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Generic, TypeVar

import attrs

from failarium._util.errors import FailariumError

P = TypeVar("P")

_FIRST_PARTY = "failarium_plugins."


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

    def names_of(self, cls: type) -> list[str]:
        """The names of the entry points that give this class. They are what a case stores."""
        return [name for name, plugin in self.working().items() if cls in (plugin, type(plugin))]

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


@cache
def _load(registry: Registry[Any]) -> tuple[Installed, ...]:
    import stevedore

    # Stevedore finds the entry points, from a cache that spares a scan of every package. Asked
    # for no names, it loads none: its own loader lets a plugin's SystemExit end the host.
    points = stevedore.NamedExtensionManager[Any](registry.group, names=[]).list_entry_points()
    # A name belongs to the first-party plugin, or else to the same one on every machine.
    ordered = sorted(points, key=lambda p: (not p.module.startswith(_FIRST_PARTY), p.module))
    found: list[Installed] = []
    taken: dict[str, str] = {}
    for point in ordered:
        entry = Installed(kind=registry.kind, name=point.name, target=point.value)
        try:
            target = point.load()
            if taken.setdefault(point.name, point.value) != point.value:
                raise ValueError(f"the name is taken by {taken[point.name]}")
            found.append(attrs.evolve(entry, plugin=registry._checked(target)))
        except (Exception, SystemExit) as error:
            found.append(attrs.evolve(entry, error=f"{type(error).__name__}: {error}"))
    return tuple(sorted(found, key=lambda entry: entry.name))


def is_first_party(plugin: object) -> bool:
    return getattr(plugin, "__module__", "").startswith(_FIRST_PARTY)


REDUCERS: Registry[Any] = Registry("reducer", "failarium.reducers", ("parse", "dump", "moves"))
ADAPTERS: Registry[Any] = Registry("adapter", "failarium.adapters", ("describe",))
FAULTS: Registry[Any] = Registry("fault action", "failarium.faults", ("apply",), instantiate=False)
IMPORTERS: Registry[Any] = Registry("importer", "failarium.importers", ("recognises", "read"))
REGISTRIES = (REDUCERS, ADAPTERS, FAULTS, IMPORTERS)
