"""A scripted loopback model provider.

It speaks OpenAI Chat, OpenAI Responses, Anthropic Messages, Ollama chat and Gemini, streamed or
not. By default it asks for one tool call, and answers with text once it has the result.

    with serve() as provider:
        subprocess.run([sys.executable, AGENTS / "openai_chat.py"], env=os.environ | provider.env)
        assert provider.count == 2

A script is a list of turns, of which the number of tool results in a request picks one, or a
function from the request's parsed body to a turn. A turn is a text, a list of
(tool name, arguments), a `Refusal` or a `Stream`.
"""

import contextlib
import json
import socket
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from support import protocols

AGENTS = Path(__file__).parent.parent / "agents"
"""Small agents on real SDKs. Each ends in the ValueError of `shop.refund`."""

DEFAULT_SCRIPT = ([("lookup_order", {"order_id": "A-1001"})], "Order A-1001 can be refunded.")

ROUTES = {
    "/chat/completions": protocols.openai_chat,
    "/responses": protocols.openai_responses,
    "/v1/messages": protocols.anthropic_messages,
    "/api/chat": protocols.ollama_chat,
    ":generateContent": protocols.gemini,
    ":streamGenerateContent": protocols.gemini,
}


@dataclass
class Refusal:
    """A turn that is an HTTP error."""

    message: str
    status: int = 400


@dataclass
class Stream:
    """A turn that is these chunks, sent as they are."""

    chunks: Sequence[str]


def _tool_results(body):
    """Count the tool results in a request of any protocol."""
    items = body.get("messages") or body.get("input") or body.get("contents") or []
    total = 0
    for item in [] if isinstance(items, str) else items:
        total += item.get("role") == "tool" or item.get("type") == "function_call_output"
        total += sum("functionResponse" in part for part in item.get("parts", []))
        if isinstance(item.get("content"), list):
            total += sum(part.get("type") == "tool_result" for part in item["content"])
    return total


def _next_turn(script, body):
    if callable(script):
        return script(body)
    results = _tool_results(body)
    for turn in script:
        if not isinstance(turn, list | tuple) or results < len(turn):
            return turn
        results -= len(turn)
    return script[-1]


@dataclass
class Provider:
    url: str  # scheme, host and port, without /v1
    script: Sequence | Callable
    delay: float  # seconds before each stream chunk
    requests: list = field(default_factory=list)  # dicts with path, headers and raw body

    @property
    def count(self):
        return len(self.requests)

    @property
    def env(self):
        """Variables that aim the usual clients here, with dummy keys and telemetry off."""
        return {
            "OPENAI_BASE_URL": self.url + "/v1",
            "OPENAI_API_BASE": self.url + "/v1",
            "ANTHROPIC_BASE_URL": self.url,
            "OLLAMA_HOST": self.url,
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "GEMINI_API_KEY": "dummy-gemini-key",
            "OPENAI_API_KEY": "dummy-openai-key",
            "ANTHROPIC_API_KEY": "dummy-anthropic-key",
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            "LANGSMITH_TRACING": "false",
            "PYDANTIC_AI_NO_VERSION_CHECK": "1",
            "PYDANTIC_AI_NO_BANNER": "1",
        }


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_POST(self):
        provider = self.server.provider
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        provider.requests.append({"path": self.path, "headers": dict(self.headers), "body": raw})
        path = self.path.partition("?")[0]
        build = next((ROUTES[end] for end in ROUTES if path.endswith(end)), None)
        if build is None:
            return self.send_json(404, {"error": {"message": f"no route for {self.path}"}})
        try:
            body = json.loads(raw)
            turn = _next_turn(provider.script, body)
        except (ValueError, AttributeError, TypeError):
            return self.send_json(400, {"error": {"message": "not a chat request"}})
        if isinstance(turn, Refusal):
            return self.send_json(turn.status, {"error": {"message": turn.message}})
        ollama = build is protocols.ollama_chat
        media_type = "application/x-ndjson" if ollama else "text/event-stream"
        if isinstance(turn, Stream):
            return self.send_stream(media_type, turn.chunks)
        whole, chunks = build(body, turn, []) if isinstance(turn, str) else build(body, None, turn)
        if body.get("stream", ollama or ":stream" in path):
            return self.send_stream(media_type, chunks)
        return self.send_json(200, whole)

    def send_stream(self, media_type, chunks):
        self.send_response(200)
        self.send_header("Content-Type", media_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        with contextlib.suppress(ConnectionError):  # a client may leave mid-stream
            for chunk in map(str.encode, chunks):
                time.sleep(self.server.provider.delay)
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

    def send_json(self, status, value):
        data = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def handle(self):
        self.server.connections.add(self.connection)
        try:
            with contextlib.suppress(OSError):  # crashing clients reset their connections
                super().handle()
        finally:
            self.server.connections.discard(self.connection)


@contextlib.contextmanager
def serve(script=DEFAULT_SCRIPT, *, delay=0.0, port=0, ssl_context=None):
    """Run the provider on 127.0.0.1 for the length of the block and yield its Provider."""
    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        if ssl_context:
            server.socket = ssl_context.wrap_socket(server.socket, server_side=True)
        server.connections = set()
        scheme = "https" if ssl_context else "http"
        server.provider = Provider(f"{scheme}://127.0.0.1:{server.server_port}", script, delay)
        thread = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
        thread.start()
        try:
            yield server.provider
        finally:
            server.shutdown()
            thread.join()
            for connection in list(
                server.connections
            ):  # or a pooled client would still be answered
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
