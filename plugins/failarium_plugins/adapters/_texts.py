"""The text of a request, which may stand in one string or in a list of blocks."""

from typing import Any, NamedTuple

from failarium import sdk
from failarium_plugins.adapters._json import Object, children, string

STAND_IN = "."
"""What is said where a provider refuses to have nothing said."""


class TextPlace(NamedTuple):
    owner: Object
    key: str

    @property
    def text(self) -> str:
        return string(self.owner, self.key)


def text_places(owner: Object, key: str) -> list[TextPlace]:
    """Where the text under `key` stands. A model's thoughts are no part of it."""
    if string(owner, key):
        return [TextPlace(owner, key)]
    blocks = (block for block in children(owner, key) if not block.get("thought"))
    return [TextPlace(block, "text") for block in blocks if string(block, "text")]


def joined(places: list[TextPlace], separator: str = "\n") -> str:
    return separator.join(place.text for place in places)


def text_of(content: Any) -> str:
    """The text in a message's content: a string, or a list of blocks."""
    return joined(text_places({"content": content}, "content"))


def as_text(value: Any) -> str:
    """Arguments or a result, for a protocol that takes only text there."""
    blocks = value if isinstance(value, list) else []
    if isinstance(value, str) or (blocks and all(map(_is_text_block, blocks))):
        return text_of(value)
    return sdk.dump_json(value).decode()


def _is_text_block(block: Any) -> bool:
    if not (isinstance(block, dict) and isinstance(block.get("text"), str)):
        return False
    return len(block) == 1 or string(block, "type").endswith("text")  # Bedrock's have no type.


def write_text(places: list[TextPlace], text: str, separator: str = "\n") -> list[Object]:
    """Make `places` say `text`, and return the blocks that are left with nothing to say.

    The blocks that `text` still begins and ends with stay as they are, with their cache marks and
    citations. The first of those between takes all that is between.
    """
    if joined(places, separator) == text:
        return []
    between = list(places)
    while len(between) > 1 and text.startswith(between[0].text + separator):
        text = text.removeprefix(between.pop(0).text + separator)
    while len(between) > 1 and text.endswith(separator + between[-1].text):
        text = text.removesuffix(separator + between.pop().text)
    taker = next((place for place in between if place.text == text), between[0] if places else None)
    for place in between:
        put_text(place.owner, place.key, text if place is taker and text.strip() else "")
    return [place.owner for place in between if place.key == "text" and not place.text]


def put_text(owner: Object, key: str, text: str) -> None:
    """Change one text. Its annotations go, since they point into the old one."""
    if owner[key] != text:
        owner[key] = text
        drop_annotations(owner)


def drop_annotations(node: Object) -> None:
    for key in ("annotations", "logprobs"):
        if children(node, key):
            node[key] = []
