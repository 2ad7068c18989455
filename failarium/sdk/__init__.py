"""All that a plugin needs: the protocols to implement and the values they exchange."""

from failarium.sdk._adapter import (
    Adapter,
    Editor,
    Frame,
    Meaning,
    Request,
    Response,
    ToolCall,
    ToolResult,
    Usage,
)
from failarium.sdk._faults import (
    REMOVE,
    Delivery,
    FaultAction,
    Target,
    check_headers,
    check_path,
    edit_json,
)
from failarium.sdk._frames import Event, dump_json, load_json, read_events, write_events
from failarium.sdk._reducer import Blob, Move, Reducer, drop, file, part, replace
from failarium.sdk._session import SessionAdapter

__all__ = [
    "REMOVE",
    "Adapter",
    "Blob",
    "Delivery",
    "Editor",
    "Event",
    "FaultAction",
    "Frame",
    "Meaning",
    "Move",
    "Reducer",
    "Request",
    "Response",
    "SessionAdapter",
    "Target",
    "ToolCall",
    "ToolResult",
    "Usage",
    "check_headers",
    "check_path",
    "drop",
    "dump_json",
    "edit_json",
    "file",
    "load_json",
    "part",
    "read_events",
    "replace",
    "write_events",
]
