"""One attempt at a run of fx: with its own kind of gateway, and its commands' output taken from its standard error."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cached_property

from perdure.consumers.harnesses.programs.driver import Driver
from perdure.consumers.harnesses.programs.fx.gateway import FxGateway
from perdure.consumers.harnesses.programs.live_output import LiveOutput
from perdure.consumers.harnesses.programs.running import ProgramProcess
from perdure.consumers.harnesses.programs.spec import ProgramSpec
from perdure.consumers.harnesses.turn import Harness, Turn
from perdure.state.model import trees

_COMMAND_LINE = "Running "


class FxDriver(Driver):
    def __init__(self, harness: Harness, spec: ProgramSpec, turn: Turn, instructions: str | None) -> None:
        super().__init__(harness, spec, turn)
        self._running = _FxProcess(spec, turn, self._arrived)
        self._running.gateway = FxGateway(instructions, spec, turn, self._arrived)


class _FxProcess(ProgramProcess):
    _max_session_bytes = trees.MAX_BYTES  # it lets its log grow by 128 MiB before it shortens that itself

    @cached_property
    def output(self) -> LiveOutput:
        return _Progress(self._home.path, self._spec.traits.output_files, spans_calls=True)


class _Progress(LiveOutput):
    """fx reports each call in a line. That of a command is followed by the command's output."""

    @asynccontextmanager
    async def following(self, emit: Callable[[str], None]) -> AsyncIterator[None]:
        before: str | None = ""

        def take(text: str) -> None:
            nonlocal before
            if before is not None:
                _, found, rest = f"\n{before}{text}".partition(f"\n{_COMMAND_LINE}")
                _, ended, output = rest.partition("\n")
                before, text = (None, output) if found and ended else (before + text, "")
            if text:
                emit(text)

        self._read(set(), lambda _: None)  # what it said between calls
        async with super().following(take):
            yield
