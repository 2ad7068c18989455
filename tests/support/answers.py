"""Each model protocol: how it spells a conversation, and what its maker's SDK makes of it."""

import json
import ssl

from failarium import sdk
from failarium_plugins.adapters.anthropic import AnthropicMessages
from failarium_plugins.adapters.gemini import Gemini
from failarium_plugins.adapters.ollama import OllamaChat
from failarium_plugins.adapters.openai_chat import OpenAIChat
from failarium_plugins.adapters.openai_responses import OpenAIResponses
from support import protocols

HOST = "http://127.0.0.1:9"  # Never connected to: a client that is given it has a mock transport.
_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading certificates costs more than a run.


def response(chunks, media_type="text/event-stream", status=200):
    frames = tuple(sdk.Frame(chunk.encode()) for chunk in chunks)
    return sdk.Response(status=status, headers=(("content-type", media_type),), frames=frames)


def request(path, body):
    return sdk.Request(url=HOST + path, body=json.dumps(body).encode())


def sse(*values):
    return response([f"data: {json.dumps(value)}\n\n" for value in values])


def _reach(httpx, source):
    """The base URL and client options for a provider's URL, or for one canned response."""
    if isinstance(source, str):
        return source, {"verify": _NO_TLS}
    content = {"headers": source.headers, "content": source.body}
    transport = httpx.MockTransport(lambda _: httpx.Response(200, **content))
    return HOST, {"verify": _NO_TLS, "transport": transport}


def _client(sdk_class, source, path=""):
    import httpx2

    url, options = _reach(httpx2, source)
    return sdk_class(base_url=url + path, api_key="dummy", http_client=httpx2.Client(**options))


def _note(said, messages):
    if said is not None:
        said += messages


def _dump(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True, warnings=False)


def _output_text(item):
    return "".join(part.text for part in item.content) if item.type == "message" else ""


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

    def answer(self, text, calls, *, stream=False):
        whole, chunks = self.build(
            {"stream_options": {"include_usage": True}, "model": "m"}, text, calls
        )
        if stream:
            return response(chunks, self.media_type)
        return response([json.dumps(whole)], "application/json")

    def parse(self, answer, *, stream=False):
        """The text and the (name, arguments) pairs that the SDK finds in a response."""
        text, calls = self.ask(answer, [self.user("Hello")], stream=stream)
        return text, [(name, arguments) for _, name, arguments in calls]

    def history_after(self, answer, *, stream):
        """What a program adds to its history: the SDK's own messages, and then its reply."""
        said = []
        _, calls = self.ask(answer, [self.user("Hello")], stream=stream, said=said)
        if not calls:
            return [*said, self.user("Go on")]
        turn = self.turn([(*call, "ok") for call in calls])
        return said + turn[len(calls) if self.history == "input" else 1 :]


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

    def ask(self, source, messages, *, stream=False, said=None):
        """The text and the (id, name, arguments) of each call, by way of the real SDK."""
        from openai import OpenAI

        api = _client(OpenAI, source, "/v1").chat.completions
        if stream:
            with api.stream(model="m", messages=messages) as events:
                (choice,) = events.get_final_completion().choices
        else:
            (choice,) = api.create(model="m", messages=messages).choices
        calls = [
            (call.id, call.function.name, json.loads(call.function.arguments))
            for call in choice.message.tool_calls or []
        ]
        _note(said, [_dump(choice.message)])
        assert (choice.finish_reason == "tool_calls") == bool(calls)
        return choice.message.content or "", calls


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

    def ask(self, source, messages, *, stream=False, said=None):
        from openai import OpenAI

        api = _client(OpenAI, source, "/v1").responses
        if stream:
            with api.stream(model="m", input=messages) as events:
                deltas = "".join(event.delta for event in events if event.type.endswith(".delta"))
                final = events.get_final_response()
        else:
            final = api.create(model="m", input=messages)
        _note(said, map(_dump, final.output))
        calls = [item for item in final.output if item.type == "function_call"]
        if stream:  # Some frameworks read the deltas, and others the last event.
            said = (i.arguments if i in calls else _output_text(i) for i in final.output)
            assert deltas == "".join(said)
        return final.output_text, [(c.call_id, c.name, json.loads(c.arguments)) for c in calls]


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

    def ask(self, source, messages, *, stream=False, said=None):
        from anthropic import Anthropic

        api, ask = (
            _client(Anthropic, source).messages,
            {"model": "m", "max_tokens": 9, "messages": messages},
        )
        if stream:
            with api.stream(**ask) as events:
                message = events.get_final_message()
        else:
            message = api.create(**ask)
        calls = [(b.id, b.name, b.input) for b in message.content if b.type == "tool_use"]
        _note(said, [{"role": "assistant", "content": _dump(message)["content"]}])
        assert (message.stop_reason == "tool_use") == bool(calls)
        return "".join(block.text for block in message.content if block.type == "text"), calls


class Ollama(Protocol):
    adapter, path, build = OllamaChat(), "/api/chat", staticmethod(protocols.ollama_chat)
    media_type = "application/x-ndjson"

    def turn(self, calls):
        asked = [{"function": {"name": name, "arguments": args}} for _, name, args, _ in calls]
        results = [{"role": "tool", "tool_name": name, "content": got} for _, name, _, got in calls]
        return [{"role": "assistant", "tool_calls": asked}, *results]

    def ask(self, source, messages, *, stream=False, said=None):
        import httpx
        from ollama import Client

        url, options = _reach(httpx, source)
        reply = Client(url, **options).chat("m", messages, stream=stream)
        parts = [chunk.message for chunk in (reply if stream else [reply])]
        calls = [call.function for part in parts for call in part.tool_calls or []]
        text = "".join(part.content for part in parts)
        asked = [{"function": _dump(call)} for call in calls]
        _note(said, [{"role": "assistant", "content": text, "tool_calls": asked or None}])
        return text, [(None, c.name, c.arguments) for c in calls]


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

    def ask(self, source, messages, *, stream=False, said=None):
        import httpx
        from google import genai

        url, given = _reach(httpx, source)
        options = {
            "base_url": url,
            "client_args": given,
            "async_client_args": {**given, "ssl": _NO_TLS},
        }
        with genai.Client(api_key="dummy", http_options=options) as client:
            ask = (
                client.models.generate_content_stream if stream else client.models.generate_content
            )
            reply = ask(model="m", contents=messages)
            parts = [part for chunk in (reply if stream else [reply]) for part in chunk.parts or []]
        _note(said, [{"role": "model", "parts": list(map(_dump, parts))}])
        calls = [part.function_call for part in parts if part.function_call]
        return "".join(part.text or "" for part in parts), [(None, c.name, c.args) for c in calls]


PROTOCOLS = CHAT, RESPONSES, MESSAGES, OLLAMA, GOOGLE = (
    Chat(),
    Responses(),
    Messages(),
    Ollama(),
    Google(),
)
