"""A scripted provider on loopback, and the pieces that the bugs build its answers from."""

import json
import secrets
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    """Answers with the server's script. Text is sent as an event stream, and the rest as JSON."""

    def do_POST(self):
        request = self.rfile.read(int(self.headers["content-length"]))
        status, answer = self.server.script(json.loads(request))
        if isinstance(answer, str):
            media_type, body = "text/event-stream", answer.encode()
        else:
            media_type, body = "application/json", json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("content-type", media_type)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, code="-", size="-"):
        """Keep the requests out of the benchmark's output."""


@contextmanager
def provider(script):
    """Serve `script(request) -> (status, answer)`, and yield the variables that lead to it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script = script
        threading.Thread(target=server.serve_forever).start()
        address = f"http://127.0.0.1:{server.server_port}"
        try:
            yield {
                "OPENAI_BASE_URL": f"{address}/v1",
                "OPENAI_API_KEY": "not-a-real-openai-key",
                "ANTHROPIC_BASE_URL": address,
                "ANTHROPIC_API_KEY": "not-a-real-anthropic-key",
            }
        finally:
            server.shutdown()


def new_id(prefix):
    """Return an id that differs in every run, as a real provider's does."""
    return f"{prefix}_{secrets.token_hex(8)}"


def named_events(events):
    """Write a stream of Anthropic's Messages or OpenAI's Responses, which name each event."""
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def chat_chunks(model, deltas, finish_reason):
    """Return the chunks of a streamed chat completion: one for each delta, and one to end it."""
    first, *others = deltas
    choices = [
        {"index": 0, "delta": delta, "finish_reason": None}
        for delta in [{"role": "assistant", **first}, *others]
    ]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish_reason})
    shared = {"id": new_id("chatcmpl"), "object": "chat.completion.chunk", "created": 1}
    return [{**shared, "model": model, "choices": [choice]} for choice in choices]


def chat_stream(chunks):
    return "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])


def chat_call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": new_id("call"), "type": "function", "function": function}


def count_tool_results(chat_request):
    return [message["role"] for message in chat_request["messages"]].count("tool")
