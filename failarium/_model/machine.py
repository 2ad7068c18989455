"""What a case knows of the machine that captured it, to explain a replay that differs."""

from collections.abc import Iterator, Mapping

import attrs

from failarium._util.frozen import frozen_text
from failarium._util.public import public


@public
@attrs.frozen(kw_only=True)
class Machine:
    """The platform that ran a case and, for a Python program, its version and packages."""

    platform: str
    python: str | None = None
    packages: Mapping[str, str] = attrs.field(factory=dict, converter=frozen_text, repr=False)

    def differences(self, here: "Machine") -> Iterator[str]:
        """Yield a line for each way in which the machine `here` differs. Its extra packages do
        not count."""
        pairs = [("platform", self.platform, here.platform), ("Python", self.python, here.python)]
        if here.python:
            pairs += [(name, was, here.packages.get(name)) for name, was in self.packages.items()]
        for name, was, now in pairs:
            if was and was != now:
                yield f"{name}: {was} at capture, {now or 'missing'} here"
