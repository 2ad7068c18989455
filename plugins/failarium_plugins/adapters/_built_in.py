"""What the built-in model adapters share: how a request is read as a conversation and written back.

A protocol spells one message as one item of its history or as several. Reading groups the items,
and each `sdk.Message` keeps its group as its source. Writing starts from those items and changes
only the text, calls and results that differ, so whatever we do not model stays where it was. A
message with no source in this protocol is spelled anew.
"""

import copy
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, takewhile
from typing import Any, ClassVar, Literal, NamedTuple
from urllib.parse import quote, unquote

import attrs

from failarium import sdk
from failarium_plugins.adapters._json import Object, child, children, remove, string
from failarium_plugins.adapters._repair import Repair
from failarium_plugins.adapters._texts import TextPlace, joined, text_of, text_places, write_text
from failarium_plugins.adapters._tools import SCHEMA_KEYS, function_of

_SYSTEM_FIELDS = ("system", "instructions", "systemInstruction", "system_instruction")

# Most protocols have no flag for a tool that failed, so frameworks say it in these ways.
_FAILED = re.compile(
    r"""\s*(?:
        (?:An\ error\ occurred|Traceback\ \(most|[\w.]*(?:Error|Exception|ERROR|error)[:(])
      | Error\ (?:executing|calling|invoking|running|while)
      | \{\s*["'](?:error|is_?[eE]rror)["']\s*:\s*(?![\s0]|null|None|[fF]alse|""|\[\]|\{\})
    )""",
    re.VERBOSE,
)
_RETRY = "Fix the errors and try again."


class _MessageSource(NamedTuple):
    protocol: type
    position: int
    items: list[Object]


class BuiltInAdapter(sdk.ModelAdapter):
    """An `sdk.ConversationReader` and `sdk.ConversationWriter`, given a protocol's spelling."""

    blocks: ClassVar[str] = "content"
    """The field of an item that holds its text, or its list of blocks."""
    streams_by_default: ClassVar[bool] = False
    needs_ids: ClassVar[bool] = True
    splits_messages: ClassVar[bool] = False
    """Whether the text and the calls of one answer are items of their own."""
    alternates: ClassVar[bool] = True
    """Whether some servers of the protocol refuse two messages in a row from one side."""
    opens_with_user: ClassVar[bool] = False
    about_tools: ClassVar[tuple[str, ...]] = (
        *("tool_choice", "parallel_tool_calls", "function_call"),
        *("toolConfig", "tool_config"),
    )
    """The fields of a request that go when the tools that they are about do."""

    @abstractmethod
    def payload(self, link: sdk.Link) -> tuple[Object, str]:
        """The object and the key under which a call has its arguments, or a result its content."""

    @abstractmethod
    def spell(self, message: sdk.Message) -> list[Object]:
        """A new message, as items of the history."""

    @abstractmethod
    def join(self, items: list[Object]) -> list[Object]:
        """Items of one role as one message, in the order that the protocol asks for."""

    @abstractmethod
    def tools(self, body: Object) -> Iterator[tuple[sdk.ToolDefinition, Object]]:
        """Each tool that a request offers, with the object that defines it."""

    @abstractmethod
    def add_tool(self, body: Object, tool: sdk.ToolDefinition) -> Object:
        """Offer one more function, and return the object that defines it."""

    @abstractmethod
    def add_system(self, body: Object, text: str) -> None:
        """Give instructions to a request that has none."""

    @abstractmethod
    def output_schema(self, body: Object) -> Any: ...

    @abstractmethod
    def set_output_schema(self, body: Object, schema: Any) -> None: ...

    def describe(
        self, request: sdk.Request, response: sdk.Response | None, /
    ) -> sdk.Meaning | None:
        meaning = super().describe(request, response)
        is_known = meaning is None or self.path or self.is_certain(request, meaning.key)
        return meaning if is_known else None

    def is_certain(self, request: sdk.Request, body: Object) -> bool:
        """Whether a request at the endpoint is surely for a model.

        Other services use the same paths, to send a text message or to file a survey. A model's
        request may be matched loosely and sent live, so a doubtful one must not pass for one.
        """
        return True

    def has_roles(self, body: Object) -> bool:
        return all(isinstance(item, dict) and "role" in item for item in body[self.history])

    def system_field(self, body: Object) -> list[TextPlace]:
        """The instructions that stand outside the history."""
        return []

    def items(self, body: Object) -> list[Object]:
        """The history, with any short form of it spelled out."""
        return children(body, self.history)

    def texts(self, item: Object) -> list[TextPlace]:
        return [] if self.is_result(item) else text_places(item, self.blocks)

    def is_result(self, item: Object) -> bool:
        """Whether an item is one tool result, rather than a message."""
        return any(link.is_result and link.node is item for link in self.links(item))

    def is_blank(self, item: Object) -> bool:
        """Whether an item is a message with nothing in it."""
        is_message = "role" in item or self.blocks in item
        content = string(item, self.blocks).strip() or children(item, self.blocks)
        return is_message and not (content or any(self.links(item)))

    def prune(self, body: Object, original: Object) -> None:
        """Remove from an edited request what this protocol refuses, unless `original` had it."""

    def restore(self, body: Object, original: Object) -> None:
        """Put back into an edited request what this protocol needs, if `original` had it."""

    def own_links(self, items: Iterable[Object]) -> list[sdk.Link]:
        """The calls that are for the program to make, and their results."""
        return [link for item in items for link in self.links(item)]

    def role(self, item: Object) -> Literal["system", "user", "assistant"]:
        if self.by_model(item):
            return "assistant"
        return "system" if item.get("role") in ("system", "developer") else "user"

    def said(self, message: Object) -> str:
        return text_of(message.get(self.blocks))

    def call(self, link: sdk.Link) -> sdk.ToolCall:
        function, key = self.payload(link)
        call = sdk.CallParts(id=link.id, kind=string(link.node, "type").removesuffix("_call"))
        call.name.add_copy(function, "name")
        call.arguments.add_copy(function, key)
        return call.get()

    def result(self, link: sdk.Link) -> sdk.ToolResult:
        """The result, which is an error if its protocol says so or if it reads like one."""
        owner, key = self.payload(link)
        content = owner.get(key)
        text = sdk.dump_json(content).decode() if isinstance(content, dict) else text_of(content)
        return sdk.ToolResult(
            content=content,
            id=link.id or None,
            name=string(owner, "name") or string(owner, "tool_name") or None,
            error=self.flags_error(link) or bool(_FAILED.match(text)) or text.endswith(_RETRY),
        )

    def flags_error(self, link: sdk.Link) -> bool:
        return False

    def read_request(self, request: sdk.Request, /) -> sdk.Conversation:
        body = child(sdk.load_json(request.body))
        system, groups = self._grouped(self.items(body))
        in_url = self._in_url(request.url)
        named = in_url.groupdict() if in_url else {}
        stream = named.get("stream") or body.get("stream")
        return sdk.Conversation(
            model=string(body, "model") or unquote(named.get("model") or ""),
            system=joined(self._system(body, system)),
            messages=tuple(self._message(at, group) for at, group in enumerate(groups)),
            tools=tuple(tool for tool, _ in self.tools(body)),
            stream=self.streams_by_default if stream is None else bool(stream),
            output_schema=self.output_schema(body),
        )

    def _in_url(self, url: str) -> re.Match[str] | None:
        return self.endpoint.search(url.partition("?")[0])

    def _system(self, body: Object, items: list[Object]) -> list[TextPlace]:
        return self.system_field(body) + [place for item in items for place in self.texts(item)]

    def _grouped(self, items: list[Object]) -> tuple[list[Object], list[list[Object]]]:
        """The system items that open a history, and the items of each message after them."""

        def run(item: Object) -> object:
            if self.by_model(item):
                return "answer" if self.splits_messages else id(item)
            return "results" if self.is_result(item) else id(item)

        system = list(takewhile(lambda item: self.role(item) == "system", items))
        return system, [list(group) for _, group in groupby(items[len(system) :], run)]

    def _message(self, position: int, items: list[Object]) -> sdk.Message:
        role, links = self.role(items[0]), self.own_links(items)
        places = [place for item in items for place in self.texts(item)]
        return sdk.Message(
            role=role,
            text=joined(places, _separator(role)),
            calls=tuple(self.call(link) for link in links if not link.is_result),
            results=tuple(self.result(link) for link in links if link.is_result),
            source=_MessageSource(type(self), position, items),
        )

    def write_request(self, request: sdk.Request, conversation: sdk.Conversation, /) -> sdk.Request:
        old = self.read_request(request)
        if conversation == old:
            return request
        body = child(sdk.load_json(request.body))
        is_edited = (conversation.system, conversation.messages) != (old.system, old.messages)
        if is_edited:
            body[self.history] = self.items(body)
        repair = Repair(self, body)
        if is_edited:
            self._write_history(body, conversation)
        self._write_tools(body, conversation.tools)
        if conversation.output_schema != old.output_schema:
            self.set_output_schema(body, copy.deepcopy(conversation.output_schema))
        url = request.url
        if conversation.model != old.model:
            url = self._set_model(url, body, conversation.model)
        if conversation.stream != old.stream:
            url = self.set_stream(url, body, conversation.stream)
        repair.finish()
        data = sdk.dump_json(body)
        headers = [
            (name, str(len(data)) if name.lower() == "content-length" else value)
            for name, value in request.headers
        ]
        return attrs.evolve(request, url=url, headers=headers, body=data)

    def _set_model(self, url: str, body: Object, model: str) -> str:
        found = self._in_url(url)
        in_url = found is not None and found.groupdict().get("model")
        if "model" in body or not in_url:
            body["model"] = model
        if found and in_url:
            return url[: found.start("model")] + quote(model, safe="@") + url[found.end("model") :]
        return url

    def set_stream(self, url: str, body: Object, stream: bool) -> str:
        """Ask for a stream or for none, and return the URL to ask at."""
        body["stream"] = stream
        return url

    def _write_history(self, body: Object, conversation: sdk.Conversation) -> None:
        system, groups = self._grouped(body[self.history])
        unused = dict(enumerate(groups))
        history = list(system)
        for message in self._with_ids(conversation.messages):
            if not self._has_source(message):
                history += self.spell(message)
                continue
            _, position, items = message.source
            # This request's own objects are used where they can be, so that repairs know them.
            items = unused.pop(position) if unused.get(position) == items else copy.deepcopy(items)
            history += self._patched(items, message)
        body[self.history] = history
        places = self._system(body, system)
        if places:
            remove(body, write_text(places, conversation.system))
            for key in _SYSTEM_FIELDS:
                if key in body and not self.system_field(body):
                    del body[key]
        elif conversation.system:
            self.add_system(body, conversation.system)

    def _has_source(self, message: sdk.Message) -> bool:
        source = message.source
        if not (isinstance(source, _MessageSource) and source.protocol is type(self)):
            return False
        return self.role(source.items[0]) == message.role

    def _with_ids(self, messages: Sequence[sdk.Message]) -> Iterator[sdk.Message]:
        """Give new calls and results the ids and names by which this protocol pairs them."""
        waiting: list[sdk.ToolCall] = []
        for at, message in enumerate(messages):
            is_new = not self._has_source(message)
            results = []
            for result in message.results:
                call = next((call for call in waiting if _answers(result, call)), None)
                if call is not None:
                    waiting.remove(call)
                    if is_new:
                        result = attrs.evolve(result, id=result.id or call.id, name=call.name)
                results.append(result)
            calls = [
                attrs.evolve(call, id=f"call_{at}_{n}")
                if is_new and self.needs_ids and not call.id
                else call
                for n, call in enumerate(message.calls)
            ]
            waiting = list(calls) or waiting
            yield attrs.evolve(message, calls=tuple(calls), results=tuple(results))

    def _patched(self, items: list[Object], message: sdk.Message) -> list[Object]:
        """The items that a message was read from, changed in place to say what it says now."""
        links = self.own_links(items)
        places = [place for item in items for place in self.texts(item)]
        gone = write_text(places, message.text, _separator(message.role))
        calls, results = list(message.calls), list(message.results)
        # What is unchanged is matched first, so that calls without ids are not taken for others.
        changed = [link for link in links if not self._take_same(link, calls, results)]
        gone += [link.node for link in changed if not self._take_edited(link, calls, results)]
        remove({"items": items}, gone)
        text = "" if places or message.text.isspace() else message.text
        added = sdk.Message(
            role=message.role, text=text, calls=tuple(calls), results=tuple(results)
        )
        return self.join(items + self.spell(added)) if text or calls or results else items

    def _take_same(self, link: sdk.Link, calls: list[Any], results: list[Any]) -> bool:
        old, wanted = (self.result(link), results) if link.is_result else (self.call(link), calls)
        if old in wanted:
            wanted.remove(old)
            return True
        return False

    def _take_edited(self, link: sdk.Link, calls: list[Any], results: list[Any]) -> bool:
        """Find the call or result that `link` has become, and write its new payload there."""
        wanted = results if link.is_result else calls
        old = self.result(link) if link.is_result else self.call(link)
        field = "content" if link.is_result else "arguments"
        blank: Any = {field: None}
        new = next(
            (n for n in wanted if attrs.evolve(n, **blank) == attrs.evolve(old, **blank)), None
        )
        if new is None:
            return False
        wanted.remove(new)
        owner, key = self.payload(link)
        value = getattr(new, field)
        if type(value) is not type(owner.get(key)):
            alone = (
                sdk.Message(role="user", results=(new,))
                if link.is_result
                else sdk.Message(role="assistant", calls=(new,))
            )
            spelled, spelled_key = self.payload(self.own_links(self.spell(alone))[0])
            value = spelled[spelled_key]
        owner[key] = copy.deepcopy(value)
        return True

    def _write_tools(self, body: Object, tools: Sequence[sdk.ToolDefinition]) -> None:
        wanted = list(tools)
        gone = []
        for old, node in list(self.tools(body)):
            new = old if old in wanted else next((t for t in wanted if t.name == old.name), None)
            if new is None:
                gone.append(node)
                continue
            wanted.remove(new)
            if new.description != old.description:
                function_of(node)["description"] = new.description
            if new.parameters != old.parameters:
                spelled = function_of(self.add_tool({}, new))
                for key in SCHEMA_KEYS:
                    function_of(node).pop(key, None)
                function_of(node).update({k: spelled[k] for k in SCHEMA_KEYS if k in spelled})
        remove(body, gone)
        for tool in wanted:
            if tool.hosted:
                raise ValueError(
                    f"the tool {tool.name!r} is run by a provider, so it cannot be added to a "
                    "request; leave it out of the conversation"
                )
            self.add_tool(body, tool)


def _separator(role: str) -> str:
    """What stands between blocks of text. A model's blocks are pieces of one text."""
    return "" if role == "assistant" else "\n"


def _answers(result: sdk.ToolResult, call: sdk.ToolCall) -> bool:
    return result.id == call.id if result.id and call.id else result.name in (None, call.name)
