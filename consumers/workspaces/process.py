"""A real program, started under the supervisor."""

import asyncio
import codecs
import json
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path

from perdure.consumers.workspaces import proxy
from perdure.consumers.workspaces.base import CommandResult, ProcessSpec

_SUPERVISOR = str(Path(__file__).with_name("command_supervisor.py"))
_END_SECONDS = 5.0


class Process:
    def __init__(self, spec: ProcessSpec, supervisor: asyncio.subprocess.Process, control: socket.socket) -> None:
        assert supervisor.stdin is not None and supervisor.stdout is not None
        self.input, self.output = supervisor.stdin, supervisor.stdout
        self._spec, self._supervisor, self._control = spec, supervisor, control
        self._listeners: list[socket.socket] | None = None

    async def give_input(self, data: bytes) -> None:
        assert self._supervisor.stdin is not None
        with suppress(ConnectionError):
            self._supervisor.stdin.write(data)
            await self._supervisor.stdin.drain()
        self._supervisor.stdin.close()

    async def listener(self) -> socket.socket | None:
        """The socket at the next of the spec's ports. None if the container could not be made."""
        if self._listeners is None:
            self._listeners = await self._received()
        return self._listeners.pop(0) if self._listeners else None

    async def _received(self) -> list[socket.socket]:
        readable, loop = asyncio.Event(), asyncio.get_running_loop()
        loop.add_reader(self._control, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self._control)
        if self._control.recv(1, socket.MSG_PEEK) != b"\n":
            return []
        listeners = [socket.socket(fileno=descriptor) for descriptor in socket.recv_fds(self._control, 1, 2)[1]]
        for listener in listeners:
            listener.set_inheritable(False)
        return listeners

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
                pass_fds=[theirs.fileno(), *filter(None, [spec.lock])],
                env={},
                cwd="/",
                start_new_session=True,  # it must outlive a signal to the worker's group, to clean up after it
            )
        control.setblocking(False)
        try:
            order = vars(spec) | {"ports": [proxy.PORT] * bool(spec.hosts) + [spec.port] * bool(spec.port)}
            await asyncio.get_running_loop().sock_sendall(control, json.dumps(order).encode() + b"\n")
            process = Process(spec, supervisor, control)
            listener = await process.listener() if spec.hosts else None
            async with proxy.serving(listener, spec.hosts) if listener else nullcontext():
                yield process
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
