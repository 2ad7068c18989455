"""What a request asks for, where one path or one tool serves several operations.

GraphQL, JSON-RPC, SOAP and SQL all send reads and writes to the same place. They differ only in
the body or in a header, so selectors and the derived plan need a name for that difference.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from failarium._model.tape import Request

_NAME = re.compile(r"[A-Za-z_][\w./:-]{0,79}", re.ASCII)
_FIELDS = ("operationname", "action", "operation", "op", "command", "cmd")
"""Where an API with no standard names its operation. A bare `method` is often a way to pay."""
_HEADERS = ("x-amz-target", "soapaction")
_XML_RPC = re.compile(r"<methodName>\s*([^<\s]{1,80})")
_SQL_FIELDS = ("sql", "statement", "query", "q")
_SQL_TEXT = re.compile(r"'[^']*'|--[^\n]*")
_SQL_READ = re.compile(r"\s*(?:select\s|with\s+(?:recursive\s+)?\w+\s+as\b|explain\s)", re.I)
_SQL_WRITE = re.compile(
    r"(?:^|[;()])\s{0,80}(?:(insert|replace|merge)(?:\s+or\s+\w+)?\s+into\s"
    r"|(update)\s+\S{1,200}\s+set\s|(delete)\s+from\s|(call)\s+[\w.]+\s*\()",
    re.I,
)
_GRAPHQL_START = re.compile(r"\s*(?:#|\{\s*[A-Za-z_.#]|(?:query|mutation|subscription|fragment)\b)")
_GRAPHQL_TOKEN = re.compile(r'"""(?s:.*?)"""|"(?:[^"\\\n]|\\.)*"|#[^\n]*|(@?\w+|[{}():])')
_GRAPHQL_KINDS = ("query", "mutation", "subscription")


class Operation(NamedTuple):
    name: str
    source: Literal["graphql", "sql", "rpc", "field"]
    """Where the name stood. A "field" is only named like an operation, and may be plain data."""


def operations(request: Request, arguments: Any) -> list[Operation]:
    """The operation of a request, or one for each in a batch. `arguments` are a tool's, or else
    the parsed body."""
    for header in _HEADERS:
        name = re.split(r"[/#]", (request.header(header) or "").strip('"'))[-1]
        if _NAME.fullmatch(name):
            return [Operation(name, "rpc")]
    if isinstance(arguments, str) and (found := _XML_RPC.search(arguments)):
        return [Operation(found[1], "rpc")]
    messages = arguments if isinstance(arguments, list) else [arguments]
    named = [_named_in(message) for message in messages if isinstance(message, dict)]
    if named and all(named):
        return list(dict.fromkeys(filter(None, named)))
    return list(filter(None, [_named_in(query_of(request) | form_of(request))]))


def query_of(request: Request) -> dict[str, str]:
    return dict(parse_qsl(urlsplit(request.url).query))


def form_of(request: Request) -> dict[str, str]:
    is_form = "urlencoded" in (request.header("content-type") or "")
    return dict(parse_qsl(request.body.decode(errors="replace"))) if is_form else {}


def is_json_rpc(message: Any) -> bool:
    """Whether a message has the shape of any version of JSON-RPC."""
    if not (isinstance(message, dict) and isinstance(message.get("method"), str)):
        return False
    return "jsonrpc" in message or "params" in message


def without_rpc_id(body: Any) -> Any:
    """A body less its JSON-RPC ids, which a client changes for each try."""
    messages = body if isinstance(body, list) else [body]
    if not all(map(is_json_rpc, messages)):
        return body
    bare = [{name: value for name, value in each.items() if name != "id"} for each in messages]
    return bare if isinstance(body, list) else bare[0]


def _named_in(message: Mapping[str, Any]) -> Operation | None:
    if is_json_rpc(message) and _NAME.fullmatch(message["method"]):
        return Operation(message["method"], "rpc")
    texts = {name.lower(): value for name, value in message.items() if isinstance(value, str)}
    if name := _graphql(texts.get("query", ""), texts.get("operationname")):
        return Operation(name, "graphql")
    for field in _SQL_FIELDS:
        if name := _sql(texts.get(field, "")):
            return Operation(name, "sql")
    for field in _FIELDS:
        if _NAME.fullmatch(texts.get(field, "")):
            return Operation(texts[field], "field")
    return None


def _sql(statement: str) -> str | None:
    """The verb of a statement. One that writes anywhere is named after that."""
    bare = _SQL_TEXT.sub("''", statement).lstrip("' \t\r\n")
    if write := _SQL_WRITE.search(bare):
        return next(filter(None, write.groups())).lower()
    return "select" if _SQL_READ.match(bare) else None


def _graphql(document: str, wanted: str | None) -> str | None:
    """The kind and the first field of the operation that would run, as in "mutation refund"."""
    if not _GRAPHQL_START.match(document):
        return None
    for head, field in _definitions(document):
        kind = head[0] if head else "query"
        if kind in _GRAPHQL_KINDS and (not wanted or head[1:2] in ([], [wanted])):
            return f"{kind} {field}"
    return None


def _definitions(document: str) -> Iterator[tuple[list[str], str]]:
    """For each GraphQL definition: the words before its braces, and its first field."""
    tokens = [token for token in _GRAPHQL_TOKEN.findall(document) if token]
    head: list[str] = []
    depth = 0
    for at, token in enumerate(tokens):
        if token == "{" and depth == 0:
            is_alias = tokens[at + 2 : at + 3] == [":"]
            first = at + (3 if is_alias else 1)
            field = "".join(tokens[first : first + 1])
            if _NAME.fullmatch(field):
                yield head, field
            head = []
        if token in "{(":
            depth += 1
        elif token in "})":
            depth -= 1
        elif depth == 0:
            head.append(token)
