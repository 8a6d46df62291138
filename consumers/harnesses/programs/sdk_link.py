"""The Claude Agent SDK's own client, in the worker, connected to a program that perdure has started."""

import json
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any, cast

from claude_agent_sdk import (
    ClaudeAgentOptions,
    HookCallback,
    HookMatcher,
    PermissionResult,
    PermissionResultAllow,
    ToolPermissionContext,
    Transport,
    query,
)

from perdure.consumers.harnesses.base import Result
from perdure.consumers.harnesses.programs import sdk_options
from perdure.consumers.harnesses.programs.console import ClaudeOutput
from perdure.consumers.harnesses.programs.wires import GO_ON, Json, text_of
from perdure.consumers.workspaces.base import CommandResult
from perdure.consumers.workspaces.process import Process
from perdure.state.common import codec
from perdure.state.common.redaction import error_text
from perdure.state.model.exchanges import ToolCall


class Link(Transport):
    def __init__(self, options: ClaudeAgentOptions, prefix: str) -> None:
        self.call_result: Result | None = None
        """Of the latest call. No request shows it, if the program ends its turn there."""
        self.unfinished: str | None = None
        """The id of the program's request for an in-process tool, until that tool has returned."""
        self._options, self._prefix = options, prefix
        self._call_id, self._is_over = "", False
        self._permitted: str | None = None
        self._servers = [name for name, each in sdk_options.servers(options).items() if each.get("type") == "sdk"]

    @property
    def report(self) -> Json | None:
        """The program's, once its turn has ended."""
        return self._output.result

    def is_in_process(self, call: ToolCall) -> bool:
        return call.name.startswith(tuple(_tool_name(server, "") for server in self._servers))

    def expect(self, call: ToolCall | None) -> None:
        """The call whose intent is stored, and which the program may now make once."""
        self._permitted = call.name if call else None
        if call is not None:
            self._call_id, self.call_result = call.id, None

    async def follow(self, program: Process, prompt: str) -> CommandResult:
        self._program, self._output = program, ClaudeOutput(program, self._on_error_line)
        permit = self._permit if self._options.can_use_tool else None
        options = replace(self._options, hooks=self._hooks(), can_use_tool=permit)
        messages = query(prompt=codec.well_formed(prompt), options=options, transport=self)
        try:
            async with aclosing(cast(AsyncGenerator[Any, None], messages)):
                async for _ in messages:
                    continue
        except Exception as error:
            if not self._is_over:
                return CommandResult(f"the SDK raised {error_text(error)}", 2)
        return await self._output.ended()

    def _on_error_line(self, line: str) -> None:
        with suppress(Exception):  # as the SDK does
            if self._options.stderr:
                self._options.stderr(line)

    async def _permit(self, name: str, input: Json, context: ToolPermissionContext) -> PermissionResult:
        assert self._options.can_use_tool is not None
        if name.startswith(self._prefix):
            return PermissionResultAllow()
        return await self._options.can_use_tool(name, input, context)

    def _hooks(self) -> dict[Any, list[HookMatcher]]:
        """A perdure tool has run before the program hears of it, so nothing may refuse it or be told of it."""

        def shielded(hook: HookCallback) -> HookCallback:
            async def call(input: Any, call_id: str | None, context: Any) -> Any:
                is_ours = input.get("tool_name", "").startswith(self._prefix) or input.get("prompt") == GO_ON
                return {} if is_ours else await hook(input, call_id, context)

            return call

        async def allow(input: Any, call_id: str | None, context: Any) -> Any:
            return {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"}}

        hooks = {
            event: [replace(each, hooks=list(map(shielded, each.hooks))) for each in matchers]
            for event, matchers in (self._options.hooks or {}).items()
        }
        hooks.setdefault("PreToolUse", []).append(HookMatcher(f"^{self._prefix}.*", [allow]))
        return hooks

    async def read_messages(self) -> AsyncIterator[Json]:
        has_started = False
        async for message in self._output.messages():
            match message:
                case {"type": "control_response"}:
                    has_started = True
                case {"request": {"server_name": server, "message": {"method": "tools/call", "params": params}}}:
                    # A command can write to the program's output, and its request would have no intent.
                    if _tool_name(server, params.get("name")) != self._permitted:
                        refusal = {"subtype": "error", "error": "Only the model can call this tool."}
                        response = refusal | {"request_id": message.get("request_id")}
                        await self.write(json.dumps({"type": "control_response", "response": response}) + "\n")
                        continue
                    self._permitted, self.unfinished = None, message.get("request_id")
                case {"type": "user", "message": {"content": [*blocks]}}:
                    for block in (each for each in blocks if each.get("tool_use_id") == self._call_id):
                        self.call_result = Result(text_of(block.get("content")), not block.get("is_error"))
            yield message
        self._is_over = True
        if not has_started:
            raise EOFError("the program ended at its start")  # or else the SDK would wait a minute for it

    async def write(self, data: str) -> None:
        match json.loads(data).get("response") if self.unfinished else None:
            case {"request_id": self.unfinished, "response": {"mcp_response": answer}} if not _was_cancelled(answer):
                self.unfinished = None
        with suppress(ConnectionError):
            self._program.input.write(data.encode())
            await self._program.input.drain()

    async def end_input(self) -> None:
        self._program.input.close()

    async def connect(self) -> None:
        """The program is started, and ended, by its driver."""

    async def close(self) -> None:
        await self.end_input()

    def is_ready(self) -> bool:
        return True


def _was_cancelled(answer: Json) -> bool:
    return "error" in answer and "cancelled" in str(answer["error"].get("message"))


def _tool_name(server: object, tool: object) -> str:
    """As the model sees it."""
    return re.sub(r"[^\w-]", "_", f"mcp__{server}__{tool}", flags=re.ASCII)
