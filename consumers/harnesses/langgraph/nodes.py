"""A graph's nodes as steps.

A `safe` node runs outside any step, so that its calls can wait without a worker. Its writes are stored at its end.
A `never` node runs inside its step, as a tool does.
"""

from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONF, CONFIG_KEY_READ, CONFIG_KEY_SEND, RESUME, RETURN
from langgraph.channels import UntrackedValue
from langgraph.errors import ParentCommand
from langgraph.pregel._messages import ensure_message_ids
from langgraph.types import PregelExecutableTask

from perdure.consumers.errors import ToolError
from perdure.consumers.harnesses.attempts import Encoded, Fatal
from perdure.consumers.harnesses.langgraph import bridge, calls, interrupts, threads, values
from perdure.consumers.harnesses.langgraph.bridge import Caller
from perdure.consumers.harnesses.langgraph.frames import Frame, label_of
from perdure.state.common import codec
from perdure.state.common.redaction import error_text
from perdure.state.model.exchanges import ToolCall

_PATIENCE_SECONDS = 1.0
_FIELD_CHARS, _SHOWN_CHARS = 4000, 16_000
_HANDLER = "node_error_handler"


class Node:
    """Takes the place of one task's runnable. The node's retry policy and timeout stay around it."""

    def __init__(self, parent: Frame, task: PregelExecutableTask) -> None:
        self._parent, self._entry, self._task = parent, parent.entry, task
        self._label, self._is_retry, self._is_top = "", False, parent.parent is None

    def invoke(self, input: Any, config: RunnableConfig) -> Any:
        return bridge.from_thread(self._parent, "A graph", partial(self._run, self._task.proc.invoke, input, config))

    async def ainvoke(self, input: Any, config: RunnableConfig) -> Any:
        return await bridge.from_any_loop(self._parent, partial(self._run, self._task.proc.ainvoke, input, config))

    async def astream(self, input: Any, config: RunnableConfig) -> AsyncIterator[Any]:
        yield await self.ainvoke(input, config)

    async def _run(self, proc: Any, input: Any, config: RunnableConfig, call: Caller) -> Any:
        task = self._task
        with self._parent.waiting():
            label = self._label = self._label or await self._find_label()
            work = partial(self._outcome, partial(call, proc, input), config)
            try:
                writes, command, notes = await interrupts.answered(self._parent, label, task.name, work)
            finally:
                self._is_retry = True
        for note in notes:
            self._parent.note(*note)
        task.writes.clear()
        config[CONF][CONFIG_KEY_SEND](writes)
        calls.raise_command(command, config)
        return next((value for channel, value in writes if channel == RETURN), None)

    async def _find_label(self) -> str:
        """Task ids differ between entries. A graph's first task gives its label to the graph."""
        task, parent, entry = self._task, self._parent, self._entry
        step, graph = task.config["metadata"]["langgraph_step"], id(channels := self._channels())
        if isinstance(task.path[1], tuple):  # a function with @task
            return await self._claim(f"task {task.name}")
        if self._is_top and step > entry.superstep:
            entry.superstep = step
            entry.lists.advance()
        if graph not in parent.graphs:
            parent.graphs[graph] = await self._claim("graph"), step, channels
            return parent.graphs[graph][0]
        label, first_step, _ = parent.graphs[graph]
        if _HANDLER in task.path and (failure := parent.failures.pop((graph, task.path[:2]), None)):
            await entry.record(*failure)  # the graph goes on from it, so its node must not have another try
        return label_of(label, "nodes") + label_of(step - first_step, task.name, list(task.path[:2]))

    async def _claim(self, kind: str) -> str:
        """By its input. If that has changed, it goes on from what is stored, as it would in the library."""
        content = None if self._is_top else calls.comparable(self._task.input)
        label, lost = await self._parent.claim(kind, content, patience=_PATIENCE_SECONDS)
        return lost or label

    async def _outcome(self, body: Any, config: RunnableConfig, questions: list[Any]) -> tuple[Any, ...]:
        entry, parent, name, label = self._entry, self._parent, self._task.name, self._label
        is_never = entry.harness.replay.get(name) == "never"
        frame = Frame(entry, label, parent, is_never or parent.is_step, parent.is_in_tool, questions=questions)
        frame.is_retry = self._is_retry or parent.is_retry
        one_pass = partial(self._one_pass, frame, body, config)
        if label not in entry.finished:
            await self._await_approval()
        if is_never:
            outcome = await self._in_step(frame, one_pass, config)
        elif label in entry.finished:
            outcome = await entry.record(label, name, None)
        else:
            outcome = await self._then_record(one_pass)
        if isinstance(outcome, str):
            raise ToolError(outcome)
        if self._is_top:
            entry.lists.offer(label, tuple(each for each in outcome[0] if self._is_tracked(each[0])))
        return tuple(outcome)

    async def _await_approval(self) -> None:
        """It is for the whole input, though only a part may be shown. A denial stands if `approve=` loses the node."""
        entry, name, group = self._entry, self._task.name, label_of(self._label, "approval")
        if name in entry.harness.approve or entry.steps.get(group):
            input = calls.comparable(self._task.input)
            verdict = await calls.approval(entry, group + label_of(input), ToolCall("", name, _shown(input)))
            if not verdict.ok:
                raise ToolError(verdict.text)

    async def _then_record(self, one_pass: Any) -> Any:
        entry, name = self._entry, self._task.name
        if entry.operations.runtime.draining and not self._parent.is_step:
            await entry.operations.unit(f"start {self._label}", _nothing, "safe")  # it waits for the next worker
        try:
            outcome = await one_pass()
        except Exception as error:
            self._parent.failures[id(self._channels()), self._task.path[:2]] = self._label, name, error_text(error)
            raise
        await entry.record(self._label, name, self._tracked(outcome))
        return outcome

    async def _in_step(self, frame: Frame, one_pass: Any, config: RunnableConfig) -> Any:
        entry, task, fresh = self._entry, self._task, []

        async def function() -> Encoded:
            try:
                fresh.append(await one_pass())
            except ToolError as error:
                frame.doubt(error)
                raise Fatal(str(error)) from error
            return Encoded(entry.lists.encode(self._tracked(fresh[-1])), "")

        # No model can be told of a node, so an uncertain one is always held.
        call = ToolCall("", task.name, {})
        make = partial(calls.make, entry, self._label, call, function, on_uncertain="hold", is_approved=True)
        result = await entry.once(self._label, make)
        if not result.ok:
            return result.text
        if values.is_encoded(result.value):
            return fresh[-1] if fresh else entry.lists.decode(result.value)
        task.writes.clear()  # a person has said what the node gave
        for writer in task.writers:
            await writer.ainvoke(result.value, config)
        return self._writes(), None, ()

    async def _one_pass(self, frame: Frame, body: Any, config: RunnableConfig) -> tuple[Any, ...]:
        self._task.writes.clear()
        command = None
        try:
            await interrupts.one_pass(frame, self._task.name, config, body)
        except ParentCommand as raised:
            command = calls.portable(raised.args[0], config)
        except Exception:
            frame.roll_back()
            raise
        return self._writes(), command, tuple(frame.notes)

    def _writes(self) -> tuple[tuple[str, Any], ...]:
        """Messages get their ids before they are stored, since a later node may remove one by its id."""
        writes = [each for each in self._task.writes if each[0] != RESUME]
        ensure_message_ids(self._channels(), writes)
        return tuple(writes)

    def _channels(self) -> Any:
        return self._task.config[CONF][CONFIG_KEY_READ].args[1]

    def _is_tracked(self, channel: str) -> bool:
        return not isinstance(self._channels().get(channel), UntrackedValue)

    def _tracked(self, outcome: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(each for each in outcome[0] if self._is_tracked(each[0])), *outcome[1:]


def _shown(input: Any) -> dict[str, Any]:
    fields = input if isinstance(input, dict) else {"input": input}
    shown = {key: _shortened(value, _FIELD_CHARS) for key, value in fields.items()}
    return shown if len(codec.as_text(shown)) <= _SHOWN_CHARS else {"input": _shortened(input, _SHOWN_CHARS)}


def _shortened(value: Any, most: int) -> Any:
    """Both ends are kept, since the latest messages come last."""
    if len(text := codec.as_text(value)) <= most:
        return value
    return f"{text[: most // 2]} [{len(text) - most:,} characters left out] {text[-most // 2 :]}"


async def _nothing() -> None:
    pass


def durable(task: PregelExecutableTask) -> PregelExecutableTask:
    return task if (frame := threads.frame()) is None else replace(task, proc=Node(frame, task))  # type: ignore[arg-type]
