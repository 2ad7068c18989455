"""One line of a conversation, before it is shortened for a page."""

from typing import Any, NamedTuple

import attrs

from failarium._model.tape import Response
from failarium._report import excerpts
from failarium._traffic.content_encoding import readable
from failarium._util.blob import Blob
from failarium._util.limits import MIB
from failarium.sdk._frames import load_json

_WRAPPING = {"_meta", "isError", "resultType", "structuredContent"}


class Said(NamedTuple):
    role: str
    content: Any
    """A text, a JSON value, or a whole request or response."""
    name: str = ""
    """A tool's name, a fault's, or a few words on what the content is."""
    repeats: int | None = None
    """The earlier turn that shows this content in full."""

    @property
    def body(self) -> Blob | None:
        """That of a request or a response. It is joined only when it is asked for."""
        if not attrs.has(type(self.content)):
            return None
        message = self.content
        return Blob.of((readable(message) if isinstance(message, Response) else message).body)

    @property
    def text(self) -> str:
        """All of it, or the two ends of a very large body."""
        if (body := self.body) is None:
            return excerpts.as_text(self.content)
        if not excerpts.is_text(body):
            return "(not text)"
        ends = excerpts.of_blob(body, MIB)
        return ends.head + ends.tail


def unwrapped(result: Any) -> Any:
    """The text of a tool's result, where its wrapping says nothing more."""
    match result:
        case [{"type": "text", "text": str(text)}]:
            return text
        case [{"text": str(text), **rest}] if not rest:
            return text
        case {"content": [{"type": "text", "text": str(text)}], **rest} if rest.keys() <= _WRAPPING:
            copy = rest.get("structuredContent")
            if copy is None or copy in (load_json(text), {"result": text}):
                return text
    return result
