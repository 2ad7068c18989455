"""What a case knows of the machine that captured it, to explain a replay or to rebuild it."""

import re
from collections.abc import Iterable, Iterator, Mapping

import attrs

from failarium._util.frozen import frozen_text
from failarium._util.public import public
from failarium._util.wording import count

_MOST_PACKAGES = 8


def _names(names: Iterable[str] | None) -> tuple[str, ...] | None:
    return None if names is None else tuple(names)


@public
@attrs.frozen(kw_only=True)
class Machine:
    """The platform that ran a case and, for a Python program, its version and packages."""

    platform: str
    python: str | None = None
    packages: Mapping[str, str] = attrs.field(factory=dict, converter=frozen_text, repr=False)
    needs: tuple[str, ...] | None = attrs.field(default=None, converter=_names, repr=False)
    """The packages that the run imported, and then those that they require. None if not known."""
    local: tuple[str, ...] | None = attrs.field(default=None, converter=_names, repr=False)
    """The packages that came from a folder or a URL, and not an index. None if not known."""

    def differences(self, here: "Machine") -> Iterator[str]:
        """Yield a line for each way in which the machine `here` differs, with only the few
        packages that matter most. Its extra packages do not count."""
        pairs = [("platform", self.platform, here.platform), ("Python", self.python, here.python)]
        known = dict.fromkeys([*needed_packages(self), *self.packages])
        changed = [n for n in known if here.packages.get(n) not in (None, self.packages[n])]
        names = [*missing_packages(self, here), *changed]
        pairs += [(n, self.packages[n], here.packages.get(n)) for n in names[:_MOST_PACKAGES]]
        for name, was, now in pairs:
            if was and was != now:
                yield f"{name}: {was} at capture, {now or 'missing'} here"
        if len(names) > _MOST_PACKAGES:
            yield f"and {count(len(names) - _MOST_PACKAGES, 'more package')}"


def missing_packages(then: Machine, here: Machine, modules: Iterable[str] = ()) -> list[str]:
    """The packages that `here` lacks. Those that are named like one of `modules` come first."""
    words = set(re.split(r"[-_.]", ".".join(modules).lower()))

    def nearness(name: str) -> float:
        parts = re.split(r"[-_.]", name)
        return sum(not words.isdisjoint([p, p.removeprefix("py")]) for p in parts) / len(parts)

    missing = [name for name in needed_packages(then) if here.python and name not in here.packages]
    return sorted(missing, key=nearness, reverse=True)


def needed_packages(machine: Machine) -> list[str]:
    names = machine.packages if machine.needs is None else machine.needs
    return [name for name in names if name in machine.packages]
