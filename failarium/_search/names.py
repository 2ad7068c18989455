"""Shortening a name in every part that holds it, at once.

A reducer sees one part, and so cannot shorten a name that two files, items or variables share. It
only says which names its value holds (`names_in`), and puts new ones in (`with_names`). A reducer
with only the second follows: a folder renames a file when a name in some content is shortened.
Only parts that are offered for editing take part, so a rule against editing one holds here too.

Most names either matter whole, as keywords do, or not at all. So a name is first replaced by one
letter. If that fails, three probes tell whether any of its letters can go, and only then are they
all tried. Each name is tried once in a search, however many places and rounds there are.
"""

import string
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from failarium._search.tree import Node


@attrs.frozen
class Renaming:
    """Another name for `name`, in some of the parts that hold it."""

    name: str
    new: str
    nodes: Sequence[Node]

    def spelled(self, letters: Sequence[str]) -> "Renaming":
        """No name is emptied. The whole name in its place is larger, and so costs no call."""
        return attrs.evolve(self, new="".join(letters) or self.name)


class Names:
    """The names in the value as it is now. No other move may be made while this is in use."""

    def __init__(self, root: Node) -> None:
        self._root, self._value = root, root.value
        self._holders: dict[str, list[Node]] = defaultdict(list)
        self._uses: Counter[str] = Counter()
        self._followers: list[tuple[Node, Any]] = []
        self._made: list[Renaming] = []
        for node in root.walk():
            if hasattr(node.reducer, "names_in"):
                with node.blamed():
                    uses = Counter(node.reducer.names_in(node.value))
                self._uses.update(uses)
                for name in uses:
                    self._holders[name].append(node)
            elif hasattr(node.reducer, "with_names"):
                self._followers.append((node, node.value))
        self._taken = {name.lower() for name in self._holders}  # Some languages ignore case.

    def to_one_letter(self, tried: set[str]) -> list[Renaming]:
        """A renaming for each name not yet tried. The longest is last, where a search begins."""
        renamings = []
        for name in sorted(self._holders, key=len, reverse=True):
            if len(name) > 1 and name not in tried:
                followers = self._following(name)
                # Words that stand side by side in only one place were each tried there.
                if is_one_word(name) or self._uses[name] + len(followers) > 1:
                    nodes = [*self._holders[name], *followers]
                    renamings.append(Renaming(name, self._free_letter(name), nodes))
        return renamings[::-1]

    def _following(self, name: str) -> list[Node]:
        """The parts that offer no names of their own, but would change with this one."""
        nodes = []
        for node, value in self._followers:
            with node.blamed():
                # A doubled name is taken by nothing else, so no reducer has a reason to refuse it.
                if node.reducer.with_names(value, {name: name * 2}) != value:
                    nodes.append(node)
        return nodes

    def _free_letter(self, name: str) -> str:
        """A letter or a digit that is no other name, and if it can be, the first of this one."""
        if name.isdigit():
            choices = name[0] + string.digits
        else:  # A digit would make a number of an id such as `7f3a`.
            others = string.ascii_uppercase if name[0].isupper() else string.ascii_lowercase
            choices = name[0].strip(string.digits) + others
        letter = next((one for one in choices if one.lower() not in self._taken), name[0])
        self._taken.add(letter.lower())
        return letter

    def part_by_part(self, refused: Sequence[Renaming]) -> list[Renaming]:
        """The same renamings, in one part each. Two parts may hold one name by chance."""
        return [
            attrs.evolve(renaming, nodes=[node])
            for renaming in refused
            if len(renaming.nodes) > 1 and is_one_word(renaming.name)
            for node in self._holders[renaming.name]
        ]

    def still_whole(self, renaming: Renaming) -> Renaming:
        """`renaming`, less the parts in which its name has been shortened since."""
        done = {node for made in self._made if made.name == renaming.name for node in made.nodes}
        return attrs.evolve(renaming, nodes=[n for n in renaming.nodes if n not in done])

    def keep(self, renamings: Sequence[Renaming]) -> None:
        """Take these as made, since the best value has them now."""
        self._made += renamings

    def value_with(self, renamings: Sequence[Renaming]) -> Any:
        """The whole value, with the renamings that were kept and with these."""
        new: dict[Node, dict[str, str]] = defaultdict(dict)
        for renaming in (*self._made, *renamings):
            for node in renaming.nodes:
                new[node][renaming.name] = renaming.new
        return self._root.renamed(self._value, new)


def is_one_word(name: str) -> bool:
    return f"_{name}".isidentifier()


def probes(name: str) -> Iterator[str]:
    """`name` without its last, its first and its middle letter."""
    for at in dict.fromkeys((len(name) - 1, 0, len(name) // 2)):
        yield name[:at] + name[at + 1 :]
