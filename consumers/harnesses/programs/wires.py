"""The providers' streaming formats, as far as the gateway must know them.

A response is kept as the provider's own parts. A program is given it one call at a time, so that each call has its own
intent and outcome. `restore` then gives the provider back the conversation as it made it.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, cast

from perdure.state.model.exchanges import ToolCall, parse_arguments

Json = dict[str, Any]
Tell = Callable[[str, bool], None]
"""Takes more text, and whether it is thinking."""

STAND_IN = "recorded_call"
"""A tool that a program is made to call in place of a tool that must not run. Its argument is the original call."""
GO_ON = "[perdure: go on]"
"""The prompt with which a program is started again. No provider sees it."""

_ONLINE_TOOLS = ("web_", "mcp")
_ONLINE_OPTIONS = ("mcp_servers", "web_search_options")


@dataclass
class Reply:
    parts: list[Json] = field(default_factory=list)
    about: Json = field(default_factory=dict)
    """The rest of the provider's response, such as its id and its usage."""
    complete: bool = False


class Wire(ABC):
    provider: str
    path: str
    conversation = "messages"
    ends_with_calls: ClassVar[Json]
    """What `Reply.about` says of a whole response that has calls."""

    @abstractmethod
    def take(self, reply: Reply, event: Json, tell: Tell) -> None:
        """Add one event of the provider's stream."""

    @abstractmethod
    def finish_reason(self, reply: Reply) -> str | None: ...

    @abstractmethod
    def call_in(self, part: Json) -> ToolCall | None: ...

    @abstractmethod
    def words_in(self, part: Json) -> tuple[str, str]:
        """Its text and its thinking."""

    @abstractmethod
    def tokens(self, reply: Reply) -> Mapping[str, Any]:
        """As pydantic-ai's `RequestUsage` takes them."""

    @abstractmethod
    def stream(self, parts: list[Json], about: Json, number: int) -> Iterator[bytes]:
        """A response with these parts. `number` tells apart the pieces of one original response."""

    @abstractmethod
    def as_call_of(self, part: Json, name: str, arguments: Json) -> Json: ...

    @abstractmethod
    def result_in(self, body: Json, call_id: str) -> tuple[str, bool] | None: ...

    @abstractmethod
    def _restored(self, conversation: list[Json], follows: Mapping[str, str]) -> list[Json]: ...

    def received(self, body: Json, headers: Mapping[str, str]) -> Json:
        """A program's request, with `model` and `stream` in its body even if the format has them elsewhere."""
        return body

    def to_send(self, body: Json) -> Json:
        return body | {"stream": True}

    def tool_names(self, body: Json) -> list[str]:
        return [_tool_name(tool) for tool in body.get("tools") or ()]

    def restore(self, body: Json, follows: Mapping[str, str], *, offline: bool) -> Json:
        """`follows` gives, for each later call of a response, the id of the one before it.

        With `offline`, the provider is not asked to reach the network in the workspace's place.
        """

        def kept(section: Json) -> Json:
            if not section.get("tools"):
                return section
            own = (tool for tool in section["tools"] if not _tool_name(tool).endswith(STAND_IN))
            tools = (kept(tool) for tool in own if not (offline and tool.get("type", "").startswith(_ONLINE_TOOLS)))
            return section | {"tools": [tool for tool in tools if tool.get("tools", True)]}

        body = {name: value for name, value in body.items() if not (offline and name in _ONLINE_OPTIONS)}
        return kept(body | {self.conversation: list(map(kept, self._restored(body[self.conversation], follows)))})

    def _original(self, part: Json) -> Json:
        call = self.call_in(part)
        if call is None or not call.name.endswith(STAND_IN) or not isinstance(call.arguments, dict):
            return part
        # A model that guesses the name must not get to write its own history.
        original = parse_arguments(call.arguments.get("original"))
        with suppress(LookupError, TypeError, AttributeError):
            if (was := self.call_in(original)) is not None and was.id == call.id:
                return cast(Json, original)
        return part


def event(name: str | None, **fields: Any) -> bytes:
    data = json.dumps({"type": name, **fields} if name else fields)
    return (f"event: {name}\ndata: {data}\n\n" if name else f"data: {data}\n\n").encode()


def text_of(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(each.get("text") or f"[{each.get('type')}]" * ("text" not in each) for each in content)
    return content if isinstance(content, str) else ""


def is_go_on(content: Any) -> bool:
    return text_of(content).strip() == GO_ON


def _tool_name(tool: Json) -> str:
    return str((tool.get("function") or tool).get("name") or tool.get("type"))
