"""What the reducers of a case's parts share."""

from collections.abc import Callable, Sequence
from typing import Generic, NoReturn, TypeVar

from failarium import sdk

Item = TypeVar("Item")
Whole = TypeVar("Whole")


class InMemory(Generic[Whole]):
    """A reducer for a value that is measured by its hashes and never written out whole."""

    def parse(self, data: bytes) -> NoReturn:
        raise NotImplementedError

    def dump(self, value: Whole) -> NoReturn:
        raise NotImplementedError


def removal(
    name: str, items: Sequence[Item], without: Callable[[list[Item]], Whole], *, fine: bool = False
) -> sdk.Move[Whole]:
    """`sdk.drop`, for a function that is told what goes."""

    def rebuild(kept: list[int]) -> Whole:
        return without([items[at] for at in sorted(set(range(len(items))).difference(kept))])

    return sdk.drop(range(len(items)), rebuild, name=name, fine=fine)
