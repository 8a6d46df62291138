"""One attempt at a run of the Claude Agent SDK.

It adds two things to a program's: calls that run in the worker, and turns that end at a call, with no further request.
"""

import asyncio
import json
from dataclasses import replace
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions

from perdure.consumers.errors import ToolError
from perdure.consumers.harnesses.base import Replay, Result
from perdure.consumers.harnesses.position import WHOLE_RUN, Position
from perdure.consumers.harnesses.programs.driver import Driver, Exited, SingleCall
from perdure.consumers.harnesses.programs.gateway import GatewayRequest
from perdure.consumers.harnesses.programs.sdk_link import Link
from perdure.consumers.harnesses.programs.spec import ProgramSpec
from perdure.consumers.harnesses.programs.wires import Json
from perdure.consumers.harnesses.turn import Harness, Turn
from perdure.consumers.workspaces.base import CommandResult
from perdure.state.common import codec
from perdure.state.model.exchanges import ToolCall

_ENDING_FILE = "ending.json"


class _EndedAtCall(Exception):
    pass


class SDKDriver(Driver):
    def __init__(self, harness: Harness, spec: ProgramSpec, turn: Turn, options: ClaudeAgentOptions) -> None:
        self._link, self._is_structured = Link(options, spec.traits.prefix), options.output_format is not None
        super().__init__(harness, replace(spec, traits=replace(spec.traits, follow=self._link.follow)), turn)

    async def answer(self) -> Any:
        if (ending := self._stored_ending()) is None:
            try:
                text = await self.run()
                ending = self._ending_of(self._link.report or {}, text)
            except _EndedAtCall:
                ending = self._stored_ending() or {}
        if "error" in ending:
            raise ToolError(ending["error"])
        return ending["answer"]

    def _stored_ending(self) -> Json | None:
        """It commits with the call at which the turn ended, since a program that was started again would go on."""
        ending: Json = json.loads(self._turn.state.get(_ENDING_FILE, b"{}"))
        return ending if ending.get("run") == self._turn.ctx.run_id else None

    def _ending_of(self, report: Json, text: str | None) -> Json:
        """`text` is that of the model's last response, if the turn ended there. Such a response is judged already."""
        if report.get("structured_output") is not None:
            return {"answer": report["structured_output"]}
        if report.get("deferred_tool_use"):
            return {"error": "A hook deferred a call, and nothing resumes it. Use approve= to wait for a person."}
        if report.get("is_error") and (text is None or report.get("subtype") != "success"):
            said = "; ".join(map(str, report.get("errors") or [report.get("result")]))
            return {"error": f"The agent stopped with {report.get('subtype')}: {said}"}
        if self._is_structured:
            return {"error": "The agent stopped without an answer in its output_format."}
        return {"answer": (report.get("result") or "") if text is None else text}

    def _policy(self, call: ToolCall) -> tuple[Replay, float]:
        """No Sandbox undoes what is done in the worker."""
        return ("never", self._harness.timeout) if self._link.is_in_process(call) else super()._policy(call)

    async def _make(self, piece: SingleCall, reason: str | None) -> None:
        await super()._make(piece, reason)
        if self._stored_ending():
            raise _EndedAtCall

    async def _next(self) -> GatewayRequest:
        asked = await super()._next()
        if self._link.unfinished:
            # As at a timeout of its own. It would tell the model that the call failed, which nobody knows.
            raise Exited(CommandResult("", None, "the program stopped waiting for the tool"))
        return asked

    async def _give(self, piece: SingleCall, known_result: Result | None, *, limit: float | None = None) -> Result:
        self._link.expect(None if known_result else piece.call)
        try:
            return await super()._give(piece, known_result, limit=limit)
        except Exited as ended:
            if known_result or ended.how.stopped or self._link.unfinished or (report := self._link.report) is None:
                raise
        finally:
            self._link.expect(None)
        # By a structured answer, by a hook, or by a denial that interrupts.
        await asyncio.gather(*self._asides)
        await self._running.read_workspace()
        await self._running.read_session(None)
        run = self._turn.ctx.run_id
        Position(run, WHOLE_RUN).write(self._turn)
        self._turn.state[_ENDING_FILE] = codec.to_json({"run": run, **self._ending_of(report, None)})
        return self._link.call_result or Result("The agent stopped before it made this call.", False)
