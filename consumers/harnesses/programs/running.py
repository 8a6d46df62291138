"""A wrapped program at work: its disks, its process, and the requests that it makes."""

import asyncio
import json
import re
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from perdure.consumers.harnesses.programs.gateway import Gateway, GatewayRequest
from perdure.consumers.harnesses.programs.live_output import LiveOutput
from perdure.consumers.harnesses.programs.spec import ProgramSpec, Setting
from perdure.consumers.harnesses.programs.wires import GO_ON
from perdure.consumers.harnesses.turn import Turn
from perdure.consumers.workspaces import process, proxy
from perdure.consumers.workspaces.base import CommandResult, ProcessSpec
from perdure.consumers.workspaces.disk import Disk
from perdure.consumers.workspaces.sandbox import HOME, Sandbox, disk_for
from perdure.consumers.workspaces.tree_files import TreeFiles
from perdure.consumers.workspaces.working_disk import WorkingDisk
from perdure.state.model import trees

SESSION_FOLDER = "home/"
_PORT_INSIDE = 47_600
_FLUSH_SECONDS = 3.0


class ProgramProcess:
    _max_session_bytes = trees.MAX_BYTES // 2

    def __init__(self, spec: ProgramSpec, turn: Turn, on_request: Callable[[GatewayRequest], None]) -> None:
        self.gateway = Gateway(spec.wire, turn.tools, on_request)
        self._spec, self._turn, self._backend = spec, turn, spec.workspace.__perdure__
        self._scratch = turn.__perdure__.runtime.scratch
        self._files = turn.workspace if isinstance(turn.workspace, TreeFiles) else None
        self._disk: WorkingDisk | None = None

    @asynccontextmanager
    async def started(self, prompt: str) -> AsyncIterator[asyncio.Task[CommandResult]]:
        """Gives the task that ends when the program does."""
        async with AsyncExitStack() as stack:
            self._home, self._spare = disks = [self._scratch.new_disk() for _ in range(2)]
            for disk in disks:
                stack.callback(self._scratch.discard, disk)
            if self._files is not None and isinstance(sandbox := self._spec.workspace, Sandbox):
                self._disk = await stack.enter_async_context(disk_for(sandbox, self._files))
                trouble = await self._disk.set_up(self._turn.ctx.output)
                prompt = prompt if prompt == GO_ON else f"{prompt}\n{trouble}".strip()
                stack.callback(self._disk.expect_changes)  # it may write until it has ended
            stack.callback(self.gateway.close)
            listener = None if self._backend.confined else stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            process_spec = await self._prepare(listener.getsockname()[1] if listener else _PORT_INSIDE)
            process_spec.port = None if listener else _PORT_INSIDE
            program = await stack.enter_async_context(process.started(process_spec))
            if listener := listener.dup() if listener else await program.listener():
                await self.gateway.listen(listener)
            ending = asyncio.Task(self._spec.traits.follow(program, prompt))
            stack.push_async_callback(asyncio.wait, [ending])
            stack.callback(ending.cancel)
            yield ending

    @cached_property
    def output(self) -> LiveOutput:
        """Once it has started."""
        traits = self._spec.traits
        return LiveOutput(self._home.path, traits.output_files, spans_calls=traits.commands_span_calls)

    async def write_workspace(self) -> None:
        """A perdure tool may have changed the workspace."""
        if self._disk is not None:
            await self._disk.write()

    async def read_workspace(self) -> None:
        """Raises `TooMuch`."""
        if self._disk is not None:
            await self._disk.read()

    def lending_disk(self) -> AbstractAsyncContextManager[None]:
        return nullcontext() if self._disk is None else self._disk.lent()

    async def read_session(self, call_id: str | None) -> bool:
        """Take its session into the harness's state, once that has the call's result. False if it never does."""
        # Pi may join a second id to the call's, after a bar.
        pattern, deadline = self._spec.traits.result_line, time.monotonic() + _FLUSH_SECONDS
        quoted = re.escape(json.dumps(call_id)[:-1]) + '["|]'
        wanted = re.compile(pattern.replace("ID", quoted).encode()) if pattern and call_id else None
        while True:
            files = await asyncio.to_thread(self._session_files)
            if not wanted or any(wanted.search(data) for data in files.values()):
                break
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(0.02)
        state = self._turn.state
        for path in filter(self._is_session, self._saved_files()):
            del state[SESSION_FOLDER + path]
        state |= {SESSION_FOLDER + path: data for path, data in files.items()}
        return True

    def _saved_files(self) -> dict[str, bytes]:
        state = self._turn.state.items()
        return {path.removeprefix(SESSION_FOLDER): data for path, data in state if path.startswith(SESSION_FOLDER)}

    def _is_session(self, path: str) -> bool:
        return any(fnmatchcase(path, pattern) for pattern in self._spec.traits.transcripts)

    def _session_files(self) -> dict[str, bytes]:
        folders = [pattern.partition("*")[0] for pattern in self._spec.traits.transcripts]

        def ignores(path: str) -> bool:
            return not any(folder.startswith(path) or path.startswith(folder) for folder in folders)

        found = trees.files_of(Disk(self._home.path).scan(self._max_session_bytes, ignores))
        # A line may be half written.
        whole = {
            path: data[: data.rfind(b"\n") + 1] if path.endswith(".jsonl") else data
            for path, data in found.items()
            if self._is_session(path)
        }
        return self._spec.to_store(whole, Path(self._spare.path))

    async def _prepare(self, port: int) -> ProcessSpec:
        spec, saved = self._spec, self._saved_files()
        seen_home = HOME if isinstance(spec.workspace, Sandbox) else self._home.path
        host = proxy.own_address(self._backend.hosts)
        url = f"http://{host}:{port}/{self.gateway.token}"
        launch = spec.launch(Setting(seen_home, url, resume=any(map(self._is_session, saved))))
        trees.put_all(home := dict(spec.home), launch.home | saved, "the program's home folder")
        home |= {path: home[path]._replace(mode=0o755) for path, text in launch.home.items() if text.startswith("#!")}
        await asyncio.to_thread(self._home.write, home)
        await self.write_workspace()
        command, shown = spec.locate()
        process_spec = self._backend.process_spec(
            [*command, *launch.arguments], self._disk.path if self._disk else "", self._home.path, shown
        )
        process_spec.lock = self._disk.lock if self._disk else None
        secrets = {value.removeprefix("Bearer ") for value in spec.credentials.values()}
        env = {name: value for name, value in (process_spec.env | spec.env()).items() if value not in secrets}
        process_spec.env = env | launch.env
        return process_spec
