"""A harness's requests and calls, as steps inside its own."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Container
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from perdure.consumers.definitions.context import step_inside
from perdure.consumers.definitions.signature import BadArguments, checked_object
from perdure.consumers.definitions.tool import AnyTool, Tool
from perdure.consumers.errors import ContextExceeded, ToolError
from perdure.consumers.execution.containment import scope as scopes
from perdure.consumers.execution.function_attempt import FunctionAttempt
from perdure.consumers.execution.nested import NestedOperations
from perdure.consumers.execution.tool_step import report_uncertain
from perdure.consumers.execution.workflows.pending import MustWait, Pending
from perdure.consumers.execution.workflows.workflow import Request, StepResult
from perdure.consumers.harnesses.attempts import CallAttempt, RequestAttempt, StartOver, response_of
from perdure.consumers.harnesses.base import UNLISTED_TOOL, BaseHarness, Replay, Response, Result, approval_of
from perdure.consumers.harnesses.costs import with_cost
from perdure.consumers.harnesses.stores import Stores
from perdure.consumers.llm import judgement
from perdure.consumers.llm.decide import MAX_CALLS_PER_TURN, TOO_MANY_CALLS, checked_tool, out_of_turns
from perdure.state import commands
from perdure.state.commands.nested import Operation, Progress
from perdure.state.common import checks, codec, handlers
from perdure.state.common.errors import InvalidInput
from perdure.state.model import attachments, edits, prompts, step_ids
from perdure.state.model.exchanges import ToolCall
from perdure.state.model.history import History
from perdure.state.model.leases import Lease, attempt_name
from perdure.state.model.outcomes import Commit, Outcome
from perdure.state.model.records import ModelGates
from perdure.state.queries import runs as run_queries

_PATIENCE_SECONDS = 0.1
# A restart is slow, so a harness waits for a running tool. A queued tool may need the harness's own slot.
_LINGER_SECONDS = {"queued": 2.0, "running": 60.0}
_POLL_SECONDS = (0.005, 0.2)
_INNER_POLL_SECONDS = 1.0
_ERROR_CHARS = 4000

Function = Callable[[], Awaitable[Any]]


class _Place(NamedTuple):
    """The ids of a call's step, and of its approval's."""

    call: ToolCall
    number: int
    step: str
    approval: str
    is_cut: bool


class HarnessOperations(NestedOperations):
    """The engine's side of a `Turn`.

    Requests are numbered as they are made. A custom harness may make them from parallel branches, so its operations
    are `ordered`, and come to the same numbers at every entry. A harness that skips finished work cannot count, so it
    chooses the ids itself, and finds them again by the `labels` that it gave them.
    """

    def __init__(self, attempt: FunctionAttempt, harness: BaseHarness, history: History, stores: Stores) -> None:
        super().__init__(attempt, _PATIENCE_SECONDS)
        self.history, self.stores = history, stores
        self.input = prompts.joined(history.started[attempt.lease.run].prompts)
        self.held_by: ModelGates | None = None
        """The gates of the model that kept a request from starting."""
        self.standing = judgement.Standing()
        self.latest = Response()
        self.labels: dict[str, str] = {}
        """By step. Each is stored as its operation's digest, and such an operation may be asked for again."""
        self.around: Callable[[], AbstractContextManager[object]] | None = None
        """Entered while an operation is awaited. With it, no operation is ordered."""
        self._harness, self._requests = harness, 0
        self._gates: dict[str, ModelGates | None] = {}
        self._records: set[str] = set()
        self._starting_over: set[str] = set()
        self._places: dict[int, _Place] = {}
        self._inner_requests: Counter[str] = Counter()
        self._verdicts: dict[str, Result] = {}
        self._storing = asyncio.Lock()
        self._earlier: Container[str] = ()
        """The operations that earlier entries began, perhaps with other code or another list of tools."""
        self._last_called: dict[str, int] = {}
        """For each tool, the latest response whose call of it an earlier entry took up."""

    async def load(self) -> None:
        await super().load()
        self._earlier = await self._stored_times()
        for turn in self.history.started[self.lease.run].turns:
            for index, call in enumerate(turn.calls(), 1):
                if any(step_ids.wrapped(turn.number, index, approval=each) in self._earlier for each in (False, True)):
                    self._last_called[str(call.name)] = max(turn.number, self._last_called.get(str(call.name), 0))

    def tools_to_replay(self) -> set[str]:
        """The tools of the stored calls that this entry has yet to come to."""
        return {name for name, number in self._last_called.items() if number > self._requests}

    def was_begun(self, call: ToolCall) -> bool:
        return self._place_of(call).step in self._earlier

    def was_asked(self, call: ToolCall) -> bool:
        return self._place_of(call).approval in self._earlier

    def was_unit_begun(self, name: str) -> bool:
        return self.step_named(name) in self._earlier

    def was_passed_over(self, call: ToolCall) -> bool:
        """Whether an earlier entry went on to the next request without this call of the latest response."""
        went_on = step_ids.wrapped(self._requests + 1) in self._earlier
        return went_on and not (self.was_begun(call) or self.was_asked(call) or self._place_of(call).is_cut)

    async def request(self, function: Function, gate: ModelGates | None = None, *, ordered: bool = False) -> Response:
        if inside := step_inside(self.lease):
            return await self._inner_request(inside.lease, function, gate)
        harness, self._requests = self._harness, self._requests + 1
        if (number := self._requests) > harness.max_turns:
            raise ToolError(out_of_turns(harness))
        return await self.numbered_request(number, function, gate, ordered)

    async def numbered_request(
        self, number: int, function: Function, gate: ModelGates | None, ordered: bool = False
    ) -> Response:
        operation = self._placed(step_ids.wrapped(number), "request")
        response = await self._request(operation, f"request {number}", function, gate, self.standing, ordered)
        before, is_cut, self.latest = self.standing, response.verdict == "cut", response
        self.standing = replace(
            before,
            has_called=before.has_called or bool(response.calls and not is_cut),
            has_begun=response.verdict == "paused" and (before.has_begun or bool(response.text.strip())),
            cuts=before.cuts + 1 if is_cut else 0,
        )
        for index, call in enumerate(response.calls, 1):
            steps = step_ids.wrapped(number, index), step_ids.wrapped(number, index, approval=True)
            self.place(call, index, *steps, is_cut)
        return response

    def place(self, call: ToolCall, number: int, step: str, approval: str, is_cut: bool) -> None:
        self._places[id(call)] = _Place(call, number, step, approval, is_cut)

    def step_named(self, name: str) -> str:
        return Operation.named(self.lease, name, "step", None).id

    async def priced(self, function: Function) -> Any:
        """Make a custom harness's request. Its usage may have only tokens."""
        if isinstance(response := await function(), Response):
            return replace(response, usage=with_cost(response.usage, response.model, self._harness.prices))
        return response

    async def _inner_request(self, outer: Lease, function: Function, gate: ModelGates | None) -> Response:
        """A finished step is not run at a later entry, so a request inside one is numbered within that step."""
        self._inner_requests[attempt := attempt_name(outer)] += 1
        if (number := self._inner_requests[attempt]) > self._harness.max_turns:
            raise ToolError(out_of_turns(self._harness))
        name = f"request {number} in {outer.step}"
        response = await self._request(self._placed(None, "aside", name), name, function, gate, judgement.Standing())
        return self._with_places(response, name)

    def _with_places(self, response: Response, name: str) -> Response:
        for index, call in enumerate(response.calls, 1):
            step, approval = (self.step_named(f"{kind} {index} of {name}") for kind in "ca")
            self.place(call, index, step, approval, response.verdict == "cut")
        return response

    async def aside(self, name: str, function: Callable[[], Awaitable[Response]], gate: ModelGates | None) -> Response:
        """A request that is no part of the conversation, such as for a summary. It may be empty."""
        standing = judgement.Standing(has_begun=True)
        response = await self._request(self._placed(None, "aside", name), name, function, gate, standing)
        return self._with_places(response, name)

    async def unit(self, name: str, function: Function, replay: Replay) -> Result:
        """Work of the harness's that no response called for."""
        operation, tool = self._placed(None, "unit", name), self._own_policy(function, replay)
        return _result(await self._nested(operation, name, {"name": name}, tool, CallAttempt))

    async def record(self, step: str, name: str, value: Any) -> Any:
        """Store what has happened already, even during a drain. Gives the value that was stored first."""

        async def stored() -> Any:
            return value

        self._records.add(step)
        self._extend_deadline(self._harness.timeout)
        tool = self._own_policy(stored, "safe")
        return (await self._nested(self._placed(step, "record"), name, {"name": name}, tool, CallAttempt)).value

    async def make(self, call: ToolCall, function: Function | None, replay: Replay, **options: Any) -> Result:
        harness, place, ordered = self._harness, self._place_of(call), options.pop("ordered", False)
        if place.number > MAX_CALLS_PER_TURN:
            return Result(TOO_MANY_CALLS, False)
        if place.is_cut:
            return await self.refuse(call, judgement.NOT_RUN, ordered)
        is_approved = options.pop("is_approved", False)
        needs_approval = not is_approved and self._needs_approval(call, is_own=function is not None)
        if needs_approval and not (verdict := await self.approval(call, ordered)).ok:
            return verdict
        if function is None:
            try:
                tool = checked_tool(harness, list(harness.tools), replace(call, name=options.get("name", call.name)))
            except BadArguments as problem:
                function, replay, options = partial(_refuse, str(problem)), "safe", {"known": False}
            else:
                return await self._queued(place.step, tool, call.arguments, ordered)
        # A name that a model made up must not become a metric's label.
        name = re.sub(r"[^\w-]", "_", call.name, flags=re.ASCII)[:64] if options.pop("known", True) else "unknown"
        tool = self._own_policy(function, self.policy_of(call.name, replay), **options)
        operation = self._placed(place.step, "call")
        handler = handlers.for_tool(harness.name, name or "unknown")
        input = call.arguments if step_ids.place_of(place.step) else {"name": name, "args": [call.arguments]}
        return _result(await self._nested(operation, name, input, tool, CallAttempt, ordered, handler=handler))

    async def refuse(self, call: ToolCall, why: str, ordered: bool = False) -> Result:
        """Journal a call as failed, without making it."""
        operation = self._placed(self._place_of(call).step, "call")
        tool, handler = self._own_policy(partial(_refuse, why), "safe"), handlers.for_tool(self.name, "unknown")
        return _result(
            await self._nested(operation, "unknown", call.arguments, tool, CallAttempt, ordered, handler=handler)
        )

    async def approval(self, call: ToolCall, ordered: bool = False) -> Result:
        if self._place_of(call).is_cut:
            return Result(judgement.NOT_RUN, False)
        try:
            arguments = checked_object(
                call.arguments if isinstance(call.arguments, dict) else {"input": call.arguments}
            )
        except BadArguments as problem:
            return Result(f"The arguments for {call.name} are not valid: {problem}", False)
        step = self._place_of(call).approval
        approvals = self._harness.__perdure__.approvals
        if call.name not in approvals and UNLISTED_TOOL in approvals:
            asking, arguments = approvals[UNLISTED_TOOL], {"tool": call.name, "arguments": arguments}
        else:
            asking = approvals.get(call.name) or approval_of(call.name)
        if step not in self._verdicts:
            self._verdicts[step] = await self._queued(step, asking, arguments, ordered)
        return self._verdicts[step]

    def current_request(self) -> RequestAttempt:
        """For the function that makes it."""
        attempt = step_inside(self.lease)
        assert isinstance(attempt, RequestAttempt)
        return attempt

    def emit(self, text: str, kind: str) -> None:
        (step_inside(self._attempt.lease) or self._attempt).output.write(text, kind=kind)

    def policy_of(self, name: str, default: Replay) -> Replay:
        return self._harness.replay.get(name) or self._harness.replay.get("*", default)

    def _needs_approval(self, call: ToolCall, *, is_own: bool) -> bool:
        """A denial stands if `approve=` has lost the tool since, and a result stands if it has gained it."""
        is_listed, was_asked = is_own and call.name in self._harness.approve, self.was_asked(call)
        return (is_listed and was_asked) if self.was_begun(call) else (is_listed or was_asked)

    def _place_of(self, call: ToolCall) -> _Place:
        if id(call) not in self._places:
            raise InvalidInput(f"turn.call was given {checks.brief(call)}: pass a call of what turn.request gave.")
        return self._places[id(call)]

    def _placed(self, step: str | None, kind: str, name: str = "") -> Operation:
        label = self.labels.get(id := step or self.step_named(name))
        if label or ((inside := step_inside(self.lease)) and inside.lease.attempt > 1):
            self.branches.reached.pop(id, None)  # a step that is tried again comes to the same operations again
        operation = self._operation(step or name, "step", kind, step)
        return replace(operation, digest=label) if label else operation

    async def _run(self, operation: Operation, words: str, work: Function, ordered: bool) -> StepResult:
        pending = Pending(operation.id, words, work, is_step=True, is_ordered=ordered)
        if step_inside(self.lease):
            pending.is_inner, pending.work = True, partial(self._in_place, work)
        ended: StepResult = await self._operate(pending)
        return ended

    async def _in_place(self, work: Function) -> Any:
        """The harness cannot suspend while the step around this operation runs, so a wait is spent here."""
        outer, pause = scopes.current.get(), _POLL_SECONDS[1]
        while True:
            try:
                return await work()
            except MustWait:
                if outer is None or outer.closed or self.branches.closed:
                    raise
            await asyncio.sleep(pause := min(pause * 1.5, _INNER_POLL_SECONDS))

    async def _operate(self, pending: Pending) -> Any:
        pending.is_ordered &= self.around is None
        with (self.around or nullcontext)():
            return await super()._operate(pending)

    def _is_draining(self, operation: Operation) -> bool:
        """Work that is under way is not cut for the want of one more step."""
        return self.runtime.draining and operation.id not in self._records and not step_inside(self.lease)

    def _own_policy(self, function: Function, replay: Replay, **options: Any) -> AnyTool:
        async def call() -> Any:
            return await function()

        harness = self._harness
        policy: dict[str, Any] = {"timeout": harness.timeout, "retry": harness.retry}
        return Tool(call, name=harness.name, replay=replay, **policy | {"on_uncertain": harness.on_uncertain} | options)

    async def _request(
        self,
        operation: Operation,
        name: str,
        function: Function,
        gate: Any,
        standing: judgement.Standing,
        ordered: bool = False,
    ) -> Response:
        self._gates[operation.id] = gate
        kind = partial(RequestAttempt, gate=gate, standing=standing)
        policy = self._own_policy(function, "safe")
        try:
            ended = await self._nested(operation, name, {"name": name}, policy, kind, ordered, model=gate)
        except ToolError as failure:
            if str(failure).startswith(judgement.TOO_LONG):
                raise ContextExceeded(str(failure)) from failure
            raise
        return response_of(ended.value)

    async def _advance(self, operation: Operation, request: Request, name: str) -> Progress:
        if operation.id in self._starting_over:
            self._starting_over.remove(operation.id)
            self.branches.unsettled.discard(operation.id)
            raise StartOver
        try:
            return await super()._advance(operation, request, name)
        except MustWait as refusal:
            if refusal.args == ("held",) and not step_inside(self.lease):
                self.held_by = self._gates.get(operation.id)
            raise

    async def _nested(
        self,
        operation: Operation,
        name: str,
        input: Any,
        tool: AnyTool,
        kind: Callable[..., FunctionAttempt],
        ordered: bool = False,
        **shown: Any,
    ) -> StepResult:
        stored = False

        async def attempt(lease: Lease) -> Outcome:
            nonlocal stored
            if lease.mode == "report":
                return report_uncertain(lease)
            outcome = await self._nested_attempt(lease, tool, (), {}, kind)
            if isinstance(scopes.of(lease).error, StartOver):
                self._starting_over.add(operation.id)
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
            nonlocal stored
            try:
                return await self._step(operation, name, input, tool, attempt, on_uncertain=tool.on_uncertain, **shown)
            finally:
                if stored:
                    stored = False
                    try:
                        await self.stores.note_stored()
                    finally:
                        self._storing.release()

        return await self._run(operation, f"its step {checks.brief(name)}", work, ordered)

    async def _queued(self, step: str, tool: AnyTool, arguments: Any, ordered: bool) -> Result:
        harness, operation = self._harness, self._placed(step, "call")
        request = partial(
            commands.nested.call,
            handler=handlers.for_tool(harness.name, tool.name),
            queue=tool.queue or self._attempt.lease.queue,
            input=arguments,
            timeout=harness.timeout,
        )

        async def work() -> StepResult:
            self.branches.unsettled.add(step)
            started, pause = time.monotonic(), _POLL_SECONDS[0]
            while (progress := await self._advance(operation, request, tool.name)).state != "done":
                self.branches.stop_asking(step)
                self._extend_deadline(harness.timeout)
                lingered = time.monotonic() - started > _LINGER_SECONDS[progress.state]
                if lingered or self.runtime.draining or self.branches.closed:
                    raise MustWait
                await asyncio.sleep(pause := min(pause * 1.5, _POLL_SECONDS[1]))
            self.branches.unsettled.discard(step)
            if tool.workspace:
                await self.stores.load_workspace()
            decided = [
                await run_queries.entry(self.runtime.pipeline, self.lease.session, id) for id in progress.edits()
            ]
            made = tuple(entry.data["arguments"] for entry in decided if entry)
            return StepResult(progress.result(), progress.ok(), made)

        return _result(await self._run(operation, f"its call of {tool.name}", work, ordered))


async def _refuse(why: str) -> None:
    raise ToolError(why[:_ERROR_CHARS])


def _result(ended: StepResult) -> Result:
    shown = attachments.show(ended.value)
    text = edits.told(shown.text, ended.edits) if ended.edits else shown.text
    return Result(codec.well_formed(text), ended.ok, ended.value, shown.files)
