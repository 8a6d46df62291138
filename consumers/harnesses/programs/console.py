"""A program's standard input and output: the prompt goes in, and its last words explain how it ended."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from perdure.consumers.harnesses.programs.wires import Json
from perdure.consumers.workspaces.base import MIB, CommandResult
from perdure.consumers.workspaces.process import Process
from perdure.state.common import codec

Follow = Callable[[Process, str], Coroutine[Any, Any, CommandResult]]
"""Gives a program its prompt, and returns when the program has finished."""

_LAST_WORDS = 1500
_MAX_LINE_BYTES = 64 * MIB


async def follow(program: Process, prompt: str) -> CommandResult:
    output = b""
    with _given(program, prompt):
        while chunk := await program.output.read(65536):
            output = (output + chunk)[-_LAST_WORDS:]
        return await program.ended(output.decode(errors="replace").strip())


async def follow_claude(program: Process, prompt: str) -> CommandResult:
    output = ClaudeOutput(program)
    with _given(program, prompt):
        async for _ in output.messages():
            continue
        return await output.ended()


class ClaudeOutput:
    """Claude Code's `stream-json` output, which is mixed with its standard error."""

    def __init__(self, program: Process, on_error_line: Callable[[str], None] = lambda _: None) -> None:
        self.result: Json | None = None
        """Its report on a turn that has ended."""
        self._program, self._on_error_line = program, on_error_line
        self._last_words, self._has_background, self._has_responded = "", False, False

    async def messages(self) -> AsyncIterator[Json]:
        """After its answer it waits for background commands, perhaps for hours. So the messages end there."""
        async for line in self._lines():
            message = None
            with suppress(ValueError, RecursionError):
                message = json.loads(line)
            if not isinstance(message, dict):
                self._on_error_line(line)
                self._note(line)
                continue
            self._has_background |= message.get("subtype") == "background_tasks_changed"
            self._has_responded |= message.get("type") == "assistant"
            if message.get("type") == "result":
                if message.get("origin") and not self._has_responded:
                    continue  # of an empty turn, in which it notes the background commands that a restart has ended
                self.result = message
                self._note(str(message.get("result") or message.get("errors") or ""))
            yield message
            if self.result and self._has_background:
                return

    async def ended(self) -> CommandResult:
        if self.result and self._has_background:
            return CommandResult(self._last_words, int(bool(self.result.get("is_error"))))
        return await self._program.ended(self._last_words)

    def _note(self, words: str) -> None:
        self._last_words = codec.well_formed(f"{self._last_words}\n{words}".strip()[-_LAST_WORDS:])

    async def _lines(self) -> AsyncIterator[str]:
        line = bytearray()
        while chunk := await self._program.output.read(65536):
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                if text := (line + end).decode(errors="replace").strip():
                    yield text
                line.clear()
            if len(line) < _MAX_LINE_BYTES:
                line += rest
        if line:
            yield line.decode(errors="replace")


@contextmanager
def _given(program: Process, prompt: str) -> Iterator[None]:
    giving = asyncio.Task(program.give_input(codec.well_formed(prompt).encode()))
    try:
        yield
    finally:
        giving.cancel()
