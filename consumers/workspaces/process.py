"""A real program, started under the supervisor."""

import asyncio
import codecs
import json
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from perdure.consumers.workspaces.base import CommandResult, ProcessSpec

_SUPERVISOR = str(Path(__file__).with_name("command_supervisor.py"))
_END_SECONDS = 5.0


class Process:
    def __init__(self, spec: ProcessSpec, supervisor: asyncio.subprocess.Process, control: socket.socket) -> None:
        assert supervisor.stdin is not None and supervisor.stdout is not None
        self.input, self.output = supervisor.stdin, supervisor.stdout
        self._spec, self._supervisor, self._control = spec, supervisor, control

    async def give_input(self, data: bytes) -> None:
        assert self._supervisor.stdin is not None
        with suppress(ConnectionError):
            self._supervisor.stdin.write(data)
            await self._supervisor.stdin.drain()
        self._supervisor.stdin.close()

    async def listener(self) -> socket.socket | None:
        """The socket at the spec's `port`. None if the container could not be made."""
        readable, loop = asyncio.Event(), asyncio.get_running_loop()
        loop.add_reader(self._control, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self._control)
        if self._control.recv(1, socket.MSG_PEEK) != b"\n":
            return None
        listener = socket.socket(fileno=socket.recv_fds(self._control, 1, 1)[1][0])
        listener.set_inheritable(False)
        return listener

    async def ended(self, output: str) -> CommandResult:
        """Call it once the output has closed."""
        await self._supervisor.wait()
        said = await asyncio.get_running_loop().sock_recv(self._control, 4096)
        verdict = json.loads(said or '{"stopped": "asked"}')
        if "code" in verdict:
            return CommandResult(output, verdict["code"])
        limit = getattr(self._spec, unit := verdict["stopped"], 0)
        what = {"seconds": f"{limit:g} s", "processes": f"{limit} processes"}.get(unit, f"{limit:,} bytes of {unit}")
        return CommandResult(output, None, f"it passed its limit of {what}" if limit else "it was killed")


@asynccontextmanager
async def started(spec: ProcessSpec) -> AsyncIterator[Process]:
    """When the block ends, so has everything that the program started."""
    control, theirs = socket.socketpair()
    with control:
        with theirs:
            supervisor = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", _SUPERVISOR, str(theirs.fileno())),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                env={},
                cwd="/",
                start_new_session=True,  # it must outlive a signal to the worker's group, to clean up after it
            )
        control.setblocking(False)
        try:
            await asyncio.get_running_loop().sock_sendall(control, json.dumps(vars(spec)).encode() + b"\n")
            yield Process(spec, supervisor, control)
        finally:
            with suppress(OSError):
                control.shutdown(socket.SHUT_WR)
            await asyncio.wait([asyncio.Task(_drained(supervisor))], timeout=_END_SECONDS)


async def _drained(supervisor: asyncio.subprocess.Process) -> None:
    assert supervisor.stdin is not None and supervisor.stdout is not None
    supervisor.stdin.close()
    while await supervisor.stdout.read(65536):
        continue
    await supervisor.wait()


async def run(spec: ProcessSpec, max_output: int, on_output: Callable[[str], None]) -> CommandResult:
    decoder, texts, room = codecs.getincrementaldecoder("utf-8")("replace"), [], max_output
    async with started(spec) as process:
        await process.give_input(b"")
        while chunk := await process.output.read(65536):
            texts.append(decoder.decode(chunk[:room]))
            on_output(texts[-1])
            if (room := room - len(chunk)) < 0:
                return CommandResult("".join(texts), None, f"it passed its limit of {max_output:,} bytes of output")
        return await process.ended("".join(texts) + decoder.decode(b"", final=True))
