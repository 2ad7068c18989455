"""A model's answer that is fetched by its id, as in background mode or when a stream is resumed.

The answer is in the protocol of the request that began it, so that adapter reads and edits it.
There is no conversation in the request, and so nothing to write or to compose.
"""

import re
from abc import ABC, abstractmethod
from typing import ClassVar

import attrs

from failarium import sdk
from failarium_plugins.adapters._built_in import BuiltInAdapter
from failarium_plugins.adapters.gemini_interactions import GeminiInteractions, is_for_google
from failarium_plugins.adapters.openai_responses import API_ROOT, OpenAIResponses


class _Background(ABC):
    """An `sdk.Adapter` and an `sdk.Editor`."""

    protocol: ClassVar[BuiltInAdapter]

    @abstractmethod
    def fetched_id(self, request: sdk.Request) -> str | None:
        """The id in the URL, if it is surely that of a model's answer."""

    def describe(
        self, request: sdk.Request, response: sdk.Response | None, /
    ) -> sdk.Meaning | None:
        id = self.fetched_id(request) if request.method == "GET" else None
        if id is None:
            return None
        # A request with no history, so that all else in the meaning comes from the response.
        empty = sdk.Request(url="http://-/", body=b'{"model": "-", "input": []}')
        meaning = self.protocol.describe(empty, response)
        return meaning and attrs.evolve(meaning, route="", key=id, quoted=(id,), resumes=(id,))

    def with_call(
        self, response: sdk.Response, index: int, call: sdk.ToolCall | None, /
    ) -> sdk.Response:
        return self.protocol.with_call(response, index, call)

    def with_text(self, response: sdk.Response, text: str, /) -> sdk.Response:
        return self.protocol.with_text(response, text)

    def cut_in_call(self, response: sdk.Response, index: int, /) -> sdk.Response:
        return self.protocol.cut_in_call(response, index)


class OpenAIBackground(_Background):
    """`GET .../responses/ID`."""

    protocol = OpenAIResponses(path="*")

    def fetched_id(self, request: sdk.Request) -> str | None:
        collection, _, id = request.url.partition("?")[0].rpartition("/")
        return id if id.startswith("resp_") and API_ROOT.search(collection) else None


class GeminiBackground(_Background):
    """`GET .../interactions/ID`."""

    protocol = GeminiInteractions(path="*")

    def fetched_id(self, request: sdk.Request) -> str | None:
        found = re.search(r"/interactions/([^/]+)$", request.url.partition("?")[0])
        return found[1] if found and is_for_google(request) else None
