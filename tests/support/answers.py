"""Model exchanges without a server, and what the real SDKs make of them."""

import json

from failarium import sdk
from failarium_plugins.adapters.anthropic import AnthropicMessages
from failarium_plugins.adapters.gemini import Gemini
from failarium_plugins.adapters.ollama import OllamaChat
from failarium_plugins.adapters.openai_chat import OpenAIChat
from failarium_plugins.adapters.openai_responses import OpenAIResponses
from support import protocols

HOST = "http://127.0.0.1:9"  # Never connected to: every client here has a mock transport.


def response(chunks, media_type="text/event-stream", status=200):
    frames = tuple(sdk.Frame(chunk.encode()) for chunk in chunks)
    return sdk.Response(status=status, headers=(("content-type", media_type),), frames=frames)


def request(path, body):
    return sdk.Request(url=HOST + path, body=json.dumps(body).encode())


def sse(*values):
    return response([f"data: {json.dumps(value)}\n\n" for value in values])


def _transport(httpx, answer):
    content = {"headers": answer.headers, "content": answer.body}
    return httpx.MockTransport(lambda _: httpx.Response(answer.status, **content))


def _client(sdk_class, answer):
    import httpx2

    http = httpx2.Client(transport=_transport(httpx2, answer))
    return sdk_class(base_url=HOST, api_key="dummy", http_client=http)


class Protocol:
    """One protocol: its adapter, how it spells a history, and its maker's parser."""

    history = "messages"
    media_type = "text/event-stream"

    def __repr__(self):
        return type(self).__name__

    def user(self, text):
        return {"role": "user", "content": text}

    def tools(self, functions):
        return [{"type": "function", "function": function} for function in functions]

    def request(self, messages=None, **fields):
        history = messages or [self.user("Hello")]
        return request(self.path, {"model": "test-model", self.history: history, **fields})

    def answer(self, text, calls, *, stream):
        whole, chunks = self.build(
            {"stream_options": {"include_usage": True}, "model": "m"}, text, calls
        )
        if stream:
            return response(chunks, self.media_type)
        return response([json.dumps(whole)], "application/json")


class Chat(Protocol):
    adapter, path, build = OpenAIChat(), "/v1/chat/completions", staticmethod(protocols.openai_chat)

    def turn(self, calls):
        """The messages for some parallel calls, each (id, name, arguments, result)."""
        asked = [
            {
                "id": id,
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(args)},
            }
            for id, name, args, _ in calls
        ]
        results = [{"role": "tool", "tool_call_id": id, "content": got} for id, *_, got in calls]
        return [{"role": "assistant", "content": None, "tool_calls": asked}, *results]

    def parse(self, answer, *, stream):
        """The text and the (name, arguments) pairs that the SDK finds."""
        from openai import OpenAI

        api = _client(OpenAI, answer).chat.completions
        if stream:
            with api.stream(model="m", messages=[]) as events:
                (choice,) = events.get_final_completion().choices
        else:
            (choice,) = api.create(model="m", messages=[]).choices
        calls = [call.function for call in choice.message.tool_calls or []]
        assert (choice.finish_reason == "tool_calls") == bool(calls)
        return choice.message.content or "", [(c.name, json.loads(c.arguments)) for c in calls]


class Responses(Protocol):
    adapter, path = OpenAIResponses(), "/v1/responses"
    build, history = staticmethod(protocols.openai_responses), "input"

    def tools(self, functions):
        return [{"type": "function", **function} for function in functions]

    def turn(self, calls):
        asked = [
            {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(args)}
            for id, name, args, _ in calls
        ]
        kind = "function_call_output"
        return asked + [{"type": kind, "call_id": id, "output": got} for id, *_, got in calls]

    def parse(self, answer, *, stream):
        from openai import OpenAI

        api = _client(OpenAI, answer).responses
        if stream:
            with api.stream(model="m", input="") as events:
                deltas = "".join(event.delta for event in events if event.type.endswith(".delta"))
                final = events.get_final_response()
        else:
            final = api.create(model="m", input="")
        calls = [item for item in final.output if item.type == "function_call"]
        if stream:  # Some frameworks read the deltas, and others the last event.
            assert deltas == "".join(call.arguments for call in calls) + final.output_text
        return final.output_text, [(call.name, json.loads(call.arguments)) for call in calls]


class Messages(Protocol):
    adapter, path = AnthropicMessages(), "/v1/messages"
    build = staticmethod(protocols.anthropic_messages)

    def tools(self, functions):
        return [{"name": f["name"], "input_schema": f["parameters"]} for f in functions]

    def turn(self, calls):
        asked = [
            {"type": "tool_use", "id": id, "name": name, "input": args}
            for id, name, args, _ in calls
        ]
        results = [
            {"type": "tool_result", "tool_use_id": id, "content": got} for id, *_, got in calls
        ]
        return [{"role": "assistant", "content": asked}, {"role": "user", "content": results}]

    def parse(self, answer, *, stream):
        from anthropic import Anthropic

        api, ask = (
            _client(Anthropic, answer).messages,
            {"model": "m", "max_tokens": 9, "messages": []},
        )
        if stream:
            with api.stream(**ask) as events:
                message = events.get_final_message()
        else:
            message = api.create(**ask)
        calls = [(block.name, block.input) for block in message.content if block.type == "tool_use"]
        assert (message.stop_reason == "tool_use") == bool(calls)
        return "".join(block.text for block in message.content if block.type == "text"), calls


class Ollama(Protocol):
    adapter, path, build = OllamaChat(), "/api/chat", staticmethod(protocols.ollama_chat)
    media_type = "application/x-ndjson"

    def turn(self, calls):
        asked = [{"function": {"name": name, "arguments": args}} for _, name, args, _ in calls]
        results = [{"role": "tool", "tool_name": name, "content": got} for _, name, _, got in calls]
        return [{"role": "assistant", "tool_calls": asked}, *results]

    def parse(self, answer, *, stream):
        import httpx
        from ollama import Client

        reply = Client(HOST, transport=_transport(httpx, answer)).chat("m", stream=stream)
        parts = [chunk.message for chunk in (reply if stream else [reply])]
        calls = [call.function for part in parts for call in part.tool_calls or []]
        return "".join(part.content for part in parts), [(c.name, c.arguments) for c in calls]


class Google(Protocol):
    adapter, path = Gemini(), "/v1beta/models/test-model:generateContent"
    build, history = staticmethod(protocols.gemini), "contents"

    def user(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    def tools(self, functions):
        return [{"functionDeclarations": functions}]

    def turn(self, calls):
        asked = [{"functionCall": {"name": name, "args": args}} for _, name, args, _ in calls]
        results = [
            {"functionResponse": {"name": name, "response": {"output": got}}}
            for _, name, _, got in calls
        ]
        return [{"role": "model", "parts": asked}, {"role": "user", "parts": results}]

    def parse(self, answer, *, stream):
        import httpx
        from google import genai

        mock = {"transport": _transport(httpx, answer)}
        options = {"base_url": HOST, "client_args": mock, "async_client_args": mock}
        with genai.Client(api_key="dummy", http_options=options) as client:
            ask = (
                client.models.generate_content_stream if stream else client.models.generate_content
            )
            reply = ask(model="m", contents="?")
            parts = [part for chunk in (reply if stream else [reply]) for part in chunk.parts or []]
        calls = [part.function_call for part in parts if part.function_call]
        return "".join(part.text or "" for part in parts), [(c.name, c.args) for c in calls]


PROTOCOLS = CHAT, RESPONSES, MESSAGES, OLLAMA, GOOGLE = (
    Chat(),
    Responses(),
    Messages(),
    Ollama(),
    Google(),
)
