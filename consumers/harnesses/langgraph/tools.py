"""A graph's tool calls as steps, whether a `ToolNode` makes them or a node does, and perdure's tools for a graph."""

import base64
import copy
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool, ToolException
from langgraph.errors import ParentCommand

from perdure.consumers.definitions.retry import is_transient
from perdure.consumers.definitions.tool import AnyTool
from perdure.consumers.errors import ToolError, Transient
from perdure.consumers.execution.workflows.pending import MustWait
from perdure.consumers.harnesses.attempts import Encoded, Fatal, StartOver
from perdure.consumers.harnesses.base import Result
from perdure.consumers.harnesses.langgraph import calls, interrupts, values
from perdure.consumers.harnesses.langgraph.bridge import Caller
from perdure.consumers.harnesses.langgraph.frames import Frame
from perdure.state.common import checks, codec
from perdure.state.common.errors import InvalidInput
from perdure.state.common.redaction import error_text
from perdure.state.model.exchanges import ToolCall
from perdure.state.model.outcomes import Park
from perdure.state.model.prompts import File

_PATIENCE_SECONDS = 3.0


class PerdureTool(BaseTool):
    """Its calls are jobs, so it has no code here."""

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        raise InvalidInput(f"{self.name} is one of perdure's tools, so only a graph that LangGraph runs can call it.")


def for_graph(tools: dict[str, AnyTool]) -> list[BaseTool]:
    return [
        PerdureTool(name=name, description=tool.signature.description, args_schema=tool.signature.json_schema)
        for name, tool in tools.items()
    ]


def blocks(text: str, files: Iterable[File]) -> Any:
    """The content of a message."""
    attached = [
        {
            "type": kind if (kind := file.media_type.partition("/")[0]) in ("image", "audio", "video") else "file",
            "base64": base64.b64encode(file.data).decode(),
            "mime_type": file.media_type,
        }
        | ({"extras": {"filename": file.name}} if file.name and kind != "image" else {})
        for file in files
    ]
    return [*[{"type": "text", "text": text}] * bool(text), *attached] if attached else text


class Call:
    """One call of a tool's `run` or `arun`, which is `original`."""

    def __init__(self, parent: Frame, original: Any, tool: BaseTool, /, tool_input: Any, *args: Any, **options: Any):
        self._parent, self._entry, self._tool, self._input = parent, parent.entry, tool, tool_input
        self._config: RunnableConfig = ensure_config(options.pop("config", None))
        self._original = partial(original, tool, tool_input, *args, **options)
        self._id: str | None = options.get("tool_call_id")
        self._is_safe = self._entry.operations.policy_of(tool.name, "never") == "safe"
        given = tool._filter_injected_args(tool_input) if isinstance(tool_input, dict) else {"input": tool_input}  # noqa: SLF001
        self._call = ToolCall(self._id or "", tool.name, calls.comparable(given))

    async def run(self, call: Caller) -> Any:
        entry, parent = self._entry, self._parent
        is_own = not isinstance(self._tool, PerdureTool)
        is_safe = self._is_safe if is_own else getattr(entry.harness.tools.get(self._call.name), "replay", 0) == "safe"
        is_approved = False
        while True:
            content, patience = [self._id, self._call.arguments], 0 if is_safe else _PATIENCE_SECONDS
            label, lost = await parent.claim(f"tool {self._call.name}", content, patience=patience)
            if lost:
                await self._park()
            fresh: list[Any] = []
            work = partial(self._make, label, call if is_own else None, fresh, is_approved)
            try:
                answered = partial(interrupts.answered, parent, label, self._call.name, work, is_call=True)
                result = await entry.once(label, answered)
            except ToolError as failure:
                raise fresh[-1] if fresh else ToolException(str(failure)) from failure
            if not (is_own and values.is_encoded(result.value)):
                return fresh[-1][1] if fresh and result.ok else self._told(result, is_own)
            kind, value, notes = fresh[-1] if fresh else entry.lists.decode(result.value)
            if kind == "raised" and not fresh:
                is_approved = True
                continue  # it has done nothing that matters, and only a new call can raise the same exception
            for note in notes:
                parent.note(*note)
            if kind == "raised":
                raise value
            calls.raise_command(value if kind == "command" else None, self._config)
            return value

    async def _make(
        self, label: str, call: Caller | None, fresh: list[Any], is_approved: bool, questions: list[Any]
    ) -> Result:
        async def function() -> Any:
            assert call is not None
            frame = Frame(self._entry, label, self._parent, is_step=True, is_in_tool=True, questions=questions)
            try:
                outcome = await self._one_pass(frame, call)
            except ToolException as error:
                fresh.append(error)
                raise Fatal(error_text(error, named=False)) from error
            fresh.append(outcome)
            return self._stored(*outcome)

        return await calls.make(self._entry, label, self._call, call and function, is_approved=is_approved)

    async def _one_pass(self, frame: Frame, call: Caller) -> tuple[str, Any, tuple[Any, ...]]:
        is_harmless = self._is_safe or not self._is_valid()
        try:
            value = await interrupts.one_pass(
                frame, self._call.name, self._config, lambda config: call(self._original, config=config)
            )
        except ParentCommand as raised:
            return "command", calls.portable(raised.args[0], self._config), tuple(frame.notes)
        except Exception as error:
            frame.roll_back()
            if not is_harmless:
                frame.doubt(error)
            is_ours = isinstance(error, StartOver | ToolError | Transient)
            if is_ours or not is_harmless or is_transient(self._entry.harness.retry, error):
                raise
            return "raised", error, ()
        return "value", value, tuple(frame.notes)

    def _is_valid(self) -> bool:
        """A tool that refuses its arguments has not acted, so that is no uncertain call."""
        with suppress(Exception):
            self._tool._to_args_and_kwargs(copy.copy(self._input), self._id)  # noqa: SLF001
            return True
        return False

    def _stored(self, kind: str, value: Any, notes: tuple[Any, ...]) -> Any:
        """Plain text is stored as it is, like any other tool's."""
        if kind == "raised":
            return Encoded(self._entry.lists.encode((kind, None, ())), error_text(value), False)
        text = str(value.text) if isinstance(value, ToolMessage) else codec.as_text(codec.plain_result(value)[0])
        if not notes and isinstance(value, str | ToolMessage) and value == self._told(Result(text, True, text), True):
            return text
        is_ok = getattr(value, "status", None) != "error" if isinstance(value, ToolMessage) else True
        return Encoded(self._entry.lists.encode((kind, value, notes)), text, is_ok)

    def _told(self, result: Result, is_own: bool) -> Any:
        """Of a result that is not in the library's format: plain text, a denial, or what a person has said."""
        if self._id is None:
            if not result.ok:
                raise ToolException(result.text)
            return result.value
        text = result.value if is_own and isinstance(result.value, str) else result.text  # whole, not an excerpt
        status = "success" if result.ok else "error"
        return ToolMessage(blocks(text, result.files), tool_call_id=self._id, name=self._call.name, status=status)

    async def _park(self) -> None:
        why = (
            f"a node of {self._entry.harness.name} started over, and now calls {checks.brief(self._call.name)} with "
            "other arguments than before, which could repeat an effect. A value that can differ between passes, such "
            "as the time, must come from an earlier node or a @task. If the call is harmless, deploy it as safe"
        )
        with suppress(MustWait):
            self._entry.operations.branches.end(Park("mismatch", why, cut=True))
        await self._entry.loop.create_future()
