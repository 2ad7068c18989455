"""What a case knows of the machine that captured it, to explain a replay that differs."""

from collections.abc import Iterator, Mapping

import attrs

from failarium._util.frozen import frozen_text
from failarium._util.public import public


@public
@attrs.frozen(kw_only=True)
class Machine:
    """The platform, and the Python that ran the command, where one did."""

    platform: str
    python: str | None = None
    packages: Mapping[str, str] = attrs.field(factory=dict, converter=frozen_text, repr=False)

    def differences(self, here: "Machine") -> Iterator[str]:
        """One line for each thing that is otherwise `here`, leaving out packages only it has."""
        pairs = [("platform", self.platform, here.platform), ("Python", self.python, here.python)]
        if here.python:
            pairs += [(name, was, here.packages.get(name)) for name, was in self.packages.items()]
        for name, was, now in pairs:
            if was and was != now:
                yield f"{name}: {was} at capture, {now or 'missing'} here"
