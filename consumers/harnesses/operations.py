"""A harness's requests and calls, as steps inside its own."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from perdure.consumers.definitions.context import step_inside
from perdure.consumers.definitions.signature import BadArguments
from perdure.consumers.definitions.tool import AnyTool, Tool
from perdure.consumers.errors import ToolError
from perdure.consumers.execution.function_attempt import FunctionAttempt
from perdure.consumers.execution.nested import MustWait, NestedOperations, StepResult
from perdure.consumers.execution.tool_step import report_uncertain
from perdure.consumers.harnesses.attempts import CallAttempt, RequestAttempt, response_of
from perdure.consumers.harnesses.base import BaseHarness, Replay, Response, Result
from perdure.consumers.harnesses.stores import Stores
from perdure.consumers.llm.decide import MAX_CALLS_PER_TURN, TOO_MANY_CALLS, checked_object, checked_tool, out_of_turns
from perdure.state import commands
from perdure.state.commands.nested import Operation, Progress
from perdure.state.common import checks, codec, handlers
from perdure.state.common.errors import InvalidInput
from perdure.state.model import step_ids
from perdure.state.model.exchanges import ToolCall
from perdure.state.model.history import History
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import Commit, Outcome
from perdure.state.model.records import ModelGates
from perdure.state.redis.scripts import Call

_PATIENCE_SECONDS = 0.1
# A restart is slow, so a harness waits for a running tool. A queued tool may need the harness's own slot.
_LINGER_SECONDS = {"queued": 2.0, "running": 60.0}
_POLL_SECONDS = (0.005, 0.2)
_ERROR_CHARS = 4000

Function = Callable[[], Awaitable[Any]]


class HarnessOperations(NestedOperations):
    """The engine's side of a `Turn`."""

    def __init__(self, attempt: FunctionAttempt, harness: BaseHarness, history: History, stores: Stores) -> None:
        super().__init__(attempt, _PATIENCE_SECONDS)
        self.history, self.stores = history, stores
        self.input = history.started[attempt.lease.run].prompts[0]
        self.held_by: ModelGates | None = None
        """The gates of the model that kept a request from starting."""
        self._harness, self._requests, self._gate = harness, 0, None
        self._places: dict[int, tuple[int, int, ToolCall]] = {}
        self._verdicts: dict[str, Result] = {}
        self._storing = asyncio.Lock()

    async def request(self, function: Callable[[], Awaitable[Response]], gate: ModelGates | None = None) -> Response:
        harness, self._requests = self._harness, self._requests + 1
        if (number := self._requests) > harness.max_turns:
            raise ToolError(out_of_turns(harness))
        operation = self._placed(step_ids.wrapped(number), "request")
        response = await self._ask(operation, f"request {number}", function, gate)
        self._places |= {id(call): (number, index, call) for index, call in enumerate(response.calls, 1)}
        return response

    async def aside(self, name: str, function: Callable[[], Awaitable[Response]], gate: ModelGates | None) -> Response:
        """A request that is no part of the conversation, such as for a summary."""
        return await self._ask(self._operation(name, "aside"), name, function, gate)

    async def unit(self, name: str, function: Function, replay: Replay) -> Result:
        """Work of the harness's that no response called for."""
        operation, tool = self._operation(name, "unit"), self._own_policy(function, replay)
        return _result(await self._nested(operation, name, {"name": name}, tool, CallAttempt))

    async def make(self, call: ToolCall, function: Function | None, replay: Replay, **options: Any) -> Result:
        harness, (number, index) = self._harness, self._place_of(call)
        if index > MAX_CALLS_PER_TURN:
            return Result(TOO_MANY_CALLS, False)
        if function is None:
            try:
                tool = checked_tool(harness, list(harness.tools), replace(call, name=options.get("name", call.name)))
            except BadArguments as problem:
                function, replay, options = partial(_refuse, str(problem)), "safe", {"known": False}
            else:
                return await self._queued(step_ids.wrapped(number, index), tool, call.arguments)
        elif call.name in harness.approve and not (verdict := await self.approval(call)).ok:
            return verdict
        # A name that a model made up must not become a metric's label.
        name = re.sub(r"[^\w-]", "_", call.name, flags=re.ASCII)[:64] if options.pop("known", True) else "unknown"
        tool = self._own_policy(function, self.policy_of(call.name, replay), **options)
        operation = self._placed(step_ids.wrapped(number, index), "call")
        handler = handlers.for_tool(harness.name, name or "unknown")
        return _result(await self._nested(operation, name, call.arguments, tool, CallAttempt, handler=handler))

    async def approval(self, call: ToolCall) -> Result:
        try:
            arguments = checked_object(
                call.arguments if isinstance(call.arguments, dict) else {"input": call.arguments}
            )
        except BadArguments as problem:
            return Result(f"The arguments for {call.name} are not valid: {problem}", False)
        step = step_ids.wrapped(*self._place_of(call), approval=True)
        if step not in self._verdicts:
            self._verdicts[step] = await self._queued(step, self._harness.__perdure__.approvals[call.name], arguments)
        return self._verdicts[step]

    def emit(self, text: str, kind: str) -> None:
        (step_inside(self._attempt.lease) or self._attempt).output.write(text, kind=kind)

    def policy_of(self, name: str, default: Replay) -> Replay:
        return self._harness.replay.get(name) or self._harness.replay.get("*", default)

    def _place_of(self, call: ToolCall) -> tuple[int, int]:
        if id(call) not in self._places:
            raise InvalidInput(f"turn.call was given {checks.brief(call)}: pass a call of what turn.request gave.")
        return self._places[id(call)][:2]

    def _placed(self, step: str, kind: str) -> Operation:
        return replace(self._operation(step, kind), id=step)

    def _own_policy(self, function: Function, replay: Replay, **options: Any) -> AnyTool:
        async def call() -> Any:
            return await function()

        harness = self._harness
        policy: dict[str, Any] = {"timeout": harness.timeout, "retry": harness.retry} | options
        return Tool(call, name=harness.name, replay=replay, on_uncertain=harness.on_uncertain, **policy)

    async def _ask(self, operation: Operation, name: str, function: Function, gate: Any) -> Response:
        self._gate = gate
        kind = partial(RequestAttempt, gate=gate)
        policy = self._own_policy(function, "safe")
        ended = await self._nested(operation, name, {"name": name}, policy, kind, model=gate)
        return response_of(ended.value)

    async def _advance(
        self, operation: Operation, call: Call[Progress], name: str, is_signal: bool = False
    ) -> Progress:
        try:
            return await super()._advance(operation, call, name, is_signal)
        except MustWait as refusal:
            self.held_by = self._gate if refusal.args == ("held",) else self.held_by
            raise

    async def _nested(
        self,
        operation: Operation,
        name: str,
        input: Any,
        tool: AnyTool,
        kind: Callable[..., FunctionAttempt],
        **shown: Any,
    ) -> StepResult:
        stored = False

        async def attempt(lease: Lease) -> Outcome:
            nonlocal stored
            if lease.mode == "report":
                return report_uncertain(lease)
            outcome = await self._nested_attempt(lease, tool, (), kind)
            # Only a step of the conversation stores files: another step could include an unfinished call's edits.
            if isinstance(outcome, Commit) and step_ids.place_of(operation.id):
                if not stored:
                    await self._storing.acquire()  # two changes must not be made from one version
                    stored = True
                outcome.files = await self.stores.edits() or None
                if not outcome.files:
                    stored = False
                    self._storing.release()
            return outcome

        async def work() -> StepResult:
            try:
                return await self._step(operation, name, input, tool, attempt, on_uncertain=tool.on_uncertain, **shown)
            finally:
                if stored:
                    try:
                        await self.stores.note_stored()
                    finally:
                        self._storing.release()

        return await self._operate(operation, f"its step {checks.brief(name)}", work())

    async def _queued(self, step: str, tool: AnyTool, arguments: Any) -> Result:
        harness, operation = self._harness, self._placed(step, "call")
        call = commands.nested.call(
            operation,
            handler=handlers.for_tool(harness.name, tool.name),
            queue=tool.queue or self._attempt.lease.queue,
            input=arguments,
            timeout=harness.timeout,
        )

        async def work() -> StepResult:
            self.branches.unsettled.add(step)
            started, pause = time.monotonic(), _POLL_SECONDS[0]
            while (progress := await self._advance(operation, call, tool.name)).state != "done":
                self._extend_deadline(harness.timeout)
                lingered = time.monotonic() - started > _LINGER_SECONDS[progress.state]
                if lingered or self.runtime.draining or self.branches.closed:
                    raise MustWait
                await asyncio.sleep(pause := min(pause * 1.5, _POLL_SECONDS[1]))
            self.branches.unsettled.discard(step)
            if tool.workspace:
                await self.stores.load_workspace()
            return StepResult(progress.result(), progress.ok())

        return _result(await self._operate(operation, f"its call of {tool.name}", work()))


async def _refuse(why: str) -> None:
    raise ToolError(why[:_ERROR_CHARS])


def _result(ended: StepResult) -> Result:
    text = Commit.of(ended.value).excerpt or codec.as_text(ended.value)
    return Result(codec.well_formed(text), ended.ok, ended.value)
