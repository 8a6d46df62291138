"""The tests that every `RemoteWorkspace` must pass. They need no Redis and no model."""

import asyncio
import inspect
import random
import secrets
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar
from unittest import SkipTest

from perdure.consumers.errors import Transient
from perdure.consumers.workspaces.remote import service_loop
from perdure.consumers.workspaces.remote.base import RemoteWorkspace
from perdure.consumers.workspaces.remote.claim import Claim
from perdure.consumers.workspaces.remote.files import RemoteFiles
from perdure.state.common.checks import brief

T = TypeVar("T")
Self = TypeVar("Self", bound="RemoteWorkspaceTests")

_LARGE_BYTES = 2 * 1024 * 1024
# Commands that wait also end when their sandbox is deleted, in case nothing else can stop them.
_TICKING = "echo going; while echo tick >> ticks; do sleep 0.02; done"
_STILL_TICKING = "rm -f ticks; sleep 0.2; ls"
_STATE = "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; cat kept changed"


def _test(function: Callable[[Self], Coroutine[Any, Any, None]]) -> Callable[[Self], None]:
    """Makes it a plain method, so that pytest needs no plugin."""

    def test(self: Self) -> None:
        asyncio.run(self._perform(function))

    test.__name__, test.__doc__ = function.__name__, inspect.getdoc(function)
    return test


def _expect(found: object, wanted: object, rule: str) -> None:
    if found != wanted:
        raise AssertionError(f"{rule}. Expected {brief(wanted)}, and got {brief(found)}.")


class RemoteWorkspaceTests(ABC):
    """Subclass it under a name that starts with `Test`, and implement `workspace`.

    Each test makes up to two sandboxes, and deletes them.
    """

    patience: float = 120.0
    """The seconds that one test may take."""

    @abstractmethod
    def workspace(self) -> RemoteWorkspace:
        """A new instance at each call, as each worker has its own. All reach the same service."""

    async def interrupt(self) -> None:
        """Optional: break the connections to the service, which must then accept new ones."""
        raise SkipTest("Implement interrupt() to test a lost connection.")

    @_test
    async def test_a_sandbox_is_found_again_by_its_name(self) -> None:
        second = self.workspace()
        await asyncio.gather(*(service_loop.call(each.open(self._name)) for each in (self._service, second)))
        await self._run("echo one > file; echo two > ~/conformance")
        await service_loop.call(second.open(self._name))
        found = await self._run("cat file ~/conformance", service=second)
        _expect(found, "one\ntwo\n", "open must find the sandbox that another worker made, with its files and home")

    @_test
    async def test_sandboxes_do_not_share_files(self) -> None:
        await self._open(self._name, self._other)
        await self._run("touch mine")
        _expect(await self._run("ls mine 2>/dev/null", self._other), "", "Each name must have its own working folder")

    @_test
    async def test_a_command_runs_once_in_bash_and_gives_its_exit_code(self) -> None:
        await self._open(self._name)
        text = 'a\'b "c" $HOME `d` \\ é\n'
        command = f"echo ran >> runs; [[ $BASH ]] && cat <<'END'\n{text}END\nexit 3"
        _expect(await self._execute(command), (text, 3), "execute must give bash the command as it is, and its code")
        _expect(await self._run("cat runs"), "ran\n", "execute must not repeat a command that fails")

    @_test
    async def test_input_and_output_arrive_whole(self) -> None:
        await self._open(self._name)
        input = secrets.token_hex(_LARGE_BYTES // 2)
        _expect(await self._execute("cat", input=input), (input, 0), "execute must pass on all input and all output")
        euros = await self._run("yes € | head -n 100000")
        _expect(euros, "€\n" * 100_000, "execute must decode a character that is split between two reads")
        output, _ = await self._execute("printf 'a\\377b'")
        _expect(output[:1] + output[-1:], "ab", "execute must go on after output that is not UTF-8")

    @_test
    async def test_output_streams_while_another_command_can_run(self) -> None:
        await self._open(self._name)
        waiting = await self._started("echo going; until [[ -e go ]]; do touch waits || exit; sleep 0.02; done")
        await self._run("touch go")
        _expect((await waiting)[1], 0, "execute must stream output, and run two commands at once")

    @_test
    async def test_perdure_can_read_write_and_list_files(self) -> None:
        files, data, path = self._files(), random.randbytes(_LARGE_BYTES), "-a b/'$(c)\n"

        def use() -> tuple[object, ...]:
            files.write(path, data)
            listed = [each for each in files.walk() if each.path == path]
            found = files.read(path) == data, list(files.read_all(listed)) == [(path, data)]
            files.remove(path)
            return (*found, files.walk("-a b"))

        _expect(await asyncio.to_thread(use), (True, True, []), "The sandbox must have the programs that perdure uses")

    @_test
    async def test_perdure_can_stop_a_command(self) -> None:
        files = self._files()
        await files.take()
        result = await files.run(f"setsid bash -c '{_TICKING}' & wait", timeout=0.3)
        _expect(result.exit_code, None, "A command must be stopped at its timeout")
        _expect("ticks" in await self._run(_STILL_TICKING), False, "A stopped command's processes must end")

    @_test
    async def test_another_worker_ends_a_command_that_was_left_running(self) -> None:
        going = asyncio.Event()
        left = asyncio.ensure_future(self._files().run(_TICKING, on_output=lambda _: going.set()))
        await self._first(going, left)
        await self._files(self.workspace()).take()
        _expect("ticks" in await self._run(_STILL_TICKING), False, "Commands must see each other's processes")
        with suppress(ConnectionError):
            await left

    @_test
    async def test_a_lost_connection_is_an_error_and_is_opened_again(self) -> None:
        await self._open(self._name)
        running = await self._started("echo ran >> runs; mkdir once || exit; echo going; sleep 2")
        await self.interrupt()
        (ended,) = await asyncio.gather(running, return_exceptions=True)
        _expect(isinstance(ended, Transient), False, "execute must not raise Transient once a command has started")
        await self._open(self._name)
        _expect(await self._run("cat runs"), "ran\n", "execute must not start a command again")

    @_test
    async def test_a_deleted_sandbox_is_gone(self) -> None:
        await self._open(self._name, self._other)
        for name in (self._name, self._other):
            await self._run("touch mine", name)
        for _ in range(2):
            await service_loop.call(self.workspace().delete(self._name))
        await self._open(self._name)
        _expect(await self._run("ls mine 2>/dev/null"), "", "delete must remove the files")
        _expect(await self._run("ls mine", self._other), "mine\n", "delete must leave other sandboxes alone")

    @_test
    async def test_restore_undoes_every_change(self) -> None:
        before, snapshot = await self._saved()
        for _ in range(2):
            await self._run("echo new > changed; chmod 600 kept; rm link; rmdir empty; touch added .hidden")
            await service_loop.call(self._service.snapshot(self._name))
            await service_loop.call(self.workspace().restore(self._name, snapshot))
            _expect(await self._run(_STATE), before, "restore must bring back any snapshot exactly, on any worker")

    @_test
    async def test_a_snapshot_can_be_restored_into_a_fork(self) -> None:
        before, snapshot = await self._saved()
        await self._open(self._other)
        await service_loop.call(self._service.restore(self._other, snapshot))
        _expect(await self._run(_STATE, self._other), before, "restore must take another sandbox's snapshot")
        await self._run("echo new > changed", self._other)
        _expect(await self._run(_STATE), before, "A fork must not share files with its source")

    async def _perform(self: Self, test: Callable[[Self], Awaitable[None]]) -> None:
        self._service = self.workspace()
        self._service.__perdure__.check()
        self._name, self._other = (self._service.name_of(secrets.token_hex(8)) for _ in range(2))
        self._used: set[str] = {self._name}
        try:
            async with asyncio.timeout(self.patience) as limit:
                await test(self)
        except TimeoutError:
            if not limit.expired():
                raise
            raise AssertionError(f"It did not end in {self.patience:g} s. Does output come as it is printed?") from None
        finally:
            async with asyncio.timeout(RemoteWorkspaceTests.patience):
                await asyncio.gather(*(service_loop.call(self._service.delete(name)) for name in self._used))

    async def _open(self, *names: str) -> None:
        self._used.update(names)
        for name in names:
            await service_loop.call(self._service.open(name))

    async def _execute(
        self,
        command: str,
        name: str = "",
        *,
        input: str = "",
        service: RemoteWorkspace | None = None,
        on_output: Callable[[], object] = lambda: None,
    ) -> tuple[str, int]:
        texts: list[str] = []

        def add(text: str) -> None:
            texts.append(text)
            on_output()

        code = await service_loop.call((service or self._service).execute(name or self._name, command, input, add))
        return "".join(texts), code

    async def _run(self, command: str, name: str = "", *, service: RemoteWorkspace | None = None) -> str:
        return (await self._execute(command, name, service=service))[0]

    async def _started(self, command: str) -> asyncio.Future[tuple[str, int]]:
        """Returns when the command has printed something."""
        loop, going = asyncio.get_running_loop(), asyncio.Event()
        running = asyncio.ensure_future(self._execute(command, on_output=lambda: loop.call_soon_threadsafe(going.set)))
        await self._first(going, running)
        return running

    async def _first(self, going: asyncio.Event, running: asyncio.Future[Any]) -> None:
        running.add_done_callback(lambda _: going.set())
        await going.wait()
        if running.done():
            raise AssertionError(f"execute must stream output, and wait for the end. It gave {running.result()!r}.")

    def _files(self, service: RemoteWorkspace | None = None) -> RemoteFiles:
        service = service or self._service
        return RemoteFiles(service, Claim(service, self._name), dict, lambda _: None)

    async def _saved(self) -> tuple[str, str]:
        if not self._service.rolls_back:
            raise SkipTest("It does not declare rolls_back.")
        await self._open(self._name)
        await self._run("echo old | tee kept > changed; chmod 755 kept; ln -s kept link; mkdir empty")
        return await self._run(_STATE), await service_loop.call(self._service.snapshot(self._name))
