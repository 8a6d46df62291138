"""A wrapped program at work: its disks, its process, and the requests that it makes."""

import asyncio
import json
import re
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from perdure.consumers.harnesses.programs.base import WIRES, Program, Setting
from perdure.consumers.harnesses.programs.gateway import Gateway, GatewayRequest
from perdure.consumers.harnesses.turn import Turn
from perdure.consumers.workspaces import process
from perdure.consumers.workspaces.base import CommandResult
from perdure.consumers.workspaces.disk import Disk
from perdure.consumers.workspaces.journaled import TreeFiles
from perdure.consumers.workspaces.sandbox import HOME, Sandbox
from perdure.state.common import codec
from perdure.state.model import trees

SESSION_FOLDER = "home/"
_PORT_INSIDE = 47_600
_OUTPUT_BYTES = 1500
_FLUSH_SECONDS = 3.0


class ProgramProcess:
    def __init__(self, harness: Program, turn: Turn, on_request: Callable[[GatewayRequest], None]) -> None:
        self.gateway = Gateway(WIRES[harness.provider], turn.tools, on_request)
        self._harness, self._turn = harness, turn
        self._scratch = turn._operations._runtime.scratch
        self._files = turn.workspace if isinstance(turn.workspace, TreeFiles) else None

    @asynccontextmanager
    async def started(self, prompt: str) -> AsyncIterator[asyncio.Task[CommandResult]]:
        """Gives the task that ends when the program does."""
        async with AsyncExitStack() as stack:
            self._home, self._disk, self._spare = disks = [self._scratch.new_disk() for _ in range(3)]
            for disk in disks:
                stack.callback(self._scratch.discard, disk)
            stack.callback(self.gateway.close)
            place = self._harness._place
            listener = None if place._sealed else stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            order = await self._prepare(listener.getsockname()[1] if listener else _PORT_INSIDE)
            order.port = None if listener else _PORT_INSIDE
            program = await stack.enter_async_context(process.started(order))
            if listener := listener.dup() if listener else await program.listener():
                await self.gateway.listen(listener)
            ending = asyncio.Task(_follow(program, prompt))
            stack.push_async_callback(asyncio.wait, [ending])
            stack.callback(ending.cancel)
            yield ending

    async def write_workspace(self) -> None:
        """One of perdure's tools may have changed it."""
        if self._files is not None and self._files.tree != self._disk.tree:
            await asyncio.to_thread(self._disk.write, dict(self._files.tree))

    async def read_workspace(self) -> None:
        """Raises `TooMuch`."""
        if self._files is not None and isinstance(place := self._harness._place, Sandbox):
            self._files.tree = dict(await asyncio.to_thread(self._disk.scan, place.max_bytes, place._ignores))

    async def read_session(self, call_id: str | None) -> bool:
        """Take its session into the harness's state, once that has the call's result. False if it never does."""
        # Pi may join a second id to the call's, after a bar.
        pattern, deadline = self._harness._result_line, time.monotonic() + _FLUSH_SECONDS
        wanted = (
            pattern
            and call_id
            and re.compile(pattern.replace("ID", re.escape(json.dumps(call_id)[:-1]) + '["|]').encode())
        )
        while True:
            files = await asyncio.to_thread(self._session_files)
            if not wanted or any(wanted.search(data) for data in files.values()):
                break
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(0.02)
        state = self._turn.state
        for path in [
            path for path in state if path.startswith(SESSION_FOLDER) and self._is_session(path[len(SESSION_FOLDER) :])
        ]:
            del state[path]
        state |= {SESSION_FOLDER + path: data for path, data in files.items()}
        return True

    def _is_session(self, path: str) -> bool:
        return any(fnmatchcase(path, pattern) for pattern in self._harness._transcripts)

    def _session_files(self) -> dict[str, bytes]:
        folders = [pattern.partition("*")[0] for pattern in self._harness._transcripts]

        def ignores(path: str) -> bool:
            return not any(folder.startswith(path) or path.startswith(folder) for folder in folders)

        found = trees.files_of(Disk(self._home.path).scan(trees.MAX_BYTES // 2, ignores))
        # A line may be half written.
        whole = {
            path: data[: data.rfind(b"\n") + 1] if path.endswith(".jsonl") else data
            for path, data in found.items()
            if self._is_session(path)
        }
        return self._harness._to_store(whole, Path(self._spare.path))

    async def _prepare(self, port: int) -> process.ProcessSpec:
        harness, place = self._harness, self._harness._place
        saved = {
            path.removeprefix(SESSION_FOLDER): data
            for path, data in self._turn.state.items()
            if path.startswith(SESSION_FOLDER)
        }
        launch = harness._launch(
            Setting(
                HOME if isinstance(place, Sandbox) else self._home.path,
                f"http://127.0.0.1:{port}/{self.gateway.token}",
                any(map(self._is_session, saved)),
            )
        )
        trees.put_all(home := dict(harness._home), launch.home | saved, "the program's home folder")
        await asyncio.to_thread(self._home.write, home)
        await self.write_workspace()
        command, shown = harness._installed
        arguments = [*command, *launch.arguments]
        if isinstance(place, Sandbox):
            order = place._process_spec(arguments, self._disk.path, home=self._home.path, programs=shown)
        else:
            order = place._process_spec(arguments, self._home.path)
        secret = {value.removeprefix("Bearer ") for value in harness._credentials().values()}
        order.env = {
            name: value for name, value in (order.env | harness._env()).items() if value not in secret
        } | launch.env
        return order


async def _follow(program: process.Process, prompt: str) -> CommandResult:
    giving, output = asyncio.Task(program.give_input(codec.well_formed(prompt).encode())), b""
    try:
        while chunk := await program.output.read(65536):
            output = (output + chunk)[-_OUTPUT_BYTES:]
        return await program.ended(output.decode(errors="replace").strip())
    finally:
        giving.cancel()
