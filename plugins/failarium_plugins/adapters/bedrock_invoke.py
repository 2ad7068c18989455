"""Amazon Bedrock's `InvokeModel`, whose body is in the format of the model's maker.

Nova's format is that of Converse, so `bedrock` reads it. Embeddings and images are plain HTTP.
"""

import re
from collections.abc import Iterable

import attrs

from failarium import sdk
from failarium_plugins.adapters._built_in import BuiltInAdapter
from failarium_plugins.adapters._event_stream import chunk_stream
from failarium_plugins.adapters._json import Object, child, children, string
from failarium_plugins.adapters.anthropic import AnthropicMessages
from failarium_plugins.adapters.bedrock import has_converse_blocks, with_stream
from failarium_plugins.adapters.openai_chat import OpenAIChat

_INVOKE = r"/model/(?P<model>{})/invoke(?P<stream>-with-response-stream)?$"


class _Invoked(BuiltInAdapter):
    """Moves a protocol to Bedrock's path, and its server-sent events into an AWS event stream."""

    endpoint = re.compile(_INVOKE.format(".+"))

    def set_stream(self, url: str, body: Object, stream: bool) -> str:
        if "stream" in body:
            body["stream"] = stream
        return with_stream(url, stream)

    def _in_chunks(self, request: sdk.Request, response: sdk.Response) -> sdk.Response:
        if not self.read_request(request).stream:
            return response
        return chunk_stream(filter(None, (event.json() for event in sdk.read_events(response))))


class BedrockAnthropic(_Invoked, AnthropicMessages):
    """Claude, in Anthropic's Messages format."""

    def is_certain(self, request: sdk.Request, body: Object) -> bool:
        return "anthropic_version" in body and self.has_roles(body)

    def compose(self, request: sdk.Request, answer: sdk.Answer, /) -> sdk.Response:
        return self._in_chunks(request, super().compose(request, answer))


class BedrockChat(_Invoked, OpenAIChat):
    """The models that take OpenAI's Chat Completions format, such as gpt-oss and Qwen."""

    def is_certain(self, request: sdk.Request, body: Object) -> bool:
        # A Bedrock model's id begins with its maker, as in "openai.gpt-oss-20b-1:0".
        is_bedrock = "//bedrock-runtime" in request.url or "." in string(body, "model")
        is_others = "anthropic_version" in body or has_converse_blocks(body)
        return is_bedrock and not is_others and bool(body["messages"]) and self.has_roles(body)

    def compose(self, request: sdk.Request, answer: sdk.Answer, /) -> sdk.Response:
        return self._in_chunks(request, super().compose(request, answer))


class BedrockText(sdk.ModelAdapter):
    """The models that complete one prompt and call no tools: Llama, Mistral and Titan Text."""

    endpoint = re.compile(_INVOKE.format(r".*(?:meta\.llama|mistral\.mi|amazon\.titan-text).*"))
    history = "prompt"

    def accepts(self, body: Object) -> bool:
        return bool(string(body, "prompt") or string(body, "inputText"))

    def describe(
        self, request: sdk.Request, response: sdk.Response | None, /
    ) -> sdk.Meaning | None:
        meaning = super().describe(request, response)
        if meaning is None or meaning.prompt:
            return meaning
        return attrs.evolve(meaning, prompt=string(meaning.key, "inputText"))

    def links(self, message: Object) -> Iterable[sdk.Link]:
        return ()

    def result(self, link: sdk.Link) -> sdk.ToolResult:
        raise NotImplementedError  # It has no links.

    def said(self, message: Object) -> str:
        return ""

    def read(self, event: Object, answer: sdk.AnswerParts) -> None:
        metrics = child(event, "amazon-bedrock-invocationMetrics")
        answer.count(metrics, ("inputTokenCount",), ("outputTokenCount",))
        answer.count(event, ("prompt_token_count",), ("generation_token_count",))
        for node in (event, *children(event, "outputs")[:1], *children(event, "results")[:1]):
            for key in ("generation", "text", "outputText"):
                answer.text().add_piece(node, key)
