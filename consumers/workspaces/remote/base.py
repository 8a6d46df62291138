"""The protocol with which a sandbox service is plugged in."""

import asyncio
import re
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from typing import TypeVar

from perdure.consumers.workspaces.base import MIB, Environment, Opening, Workspace, environment
from perdure.consumers.workspaces.remote.claim import Claim
from perdure.consumers.workspaces.remote.files import RemoteFiles
from perdure.state.common import checks
from perdure.state.common.checks import Duration
from perdure.state.common.errors import InvalidInput
from perdure.state.common.identifiers import opaque
from perdure.state.model.trees import WORKSPACE, FilesEdit, Node
from perdure.state.queries.volumes import Volume

T = TypeVar("T")

_SNAPSHOT = ".perdure-snapshot"
"""The link in the session's volume whose target is the committed snapshot's id. `session.files()` leaves links out."""


class RemoteWorkspace(Workspace):
    """One sandbox for each session, in a service of your choice. Implement `open`, `execute` and `delete`.

    A sandbox is Linux, with bash, GNU's coreutils, find, grep and tar, flock, and a home folder that it can write to.
    A worker process calls these methods on one event loop, for many sandboxes at once.

    Args:
        prefix: Starts each sandbox's name. Deployments that share a service need different ones.
        env: Variables for commands: a mapping, or the names of the worker's own to pass on.
        timeout: Of one command, as is `max_output`.
    """

    rolls_back: bool = False
    """Set it only if `restore` undoes all that a command can do. Commands are then `safe`, and otherwise `never`."""

    def __init__(
        self, *, prefix: str = "perdure", env: Environment = (), timeout: Duration = 120.0, max_output: int = MIB
    ) -> None:
        super().__init__(timeout=timeout, max_output=max_output)
        if not isinstance(prefix, str) or not re.fullmatch(r"[a-z][a-z0-9-]{0,29}", prefix):
            raise InvalidInput(
                f"The workspace's prefix= is {checks.brief(prefix)}: use a small letter, and then up to 29 small "
                "letters, digits and hyphens."
            )
        self.__prefix, self.__env = prefix, environment(env, "The workspace's env=")

    @abstractmethod
    async def open(self, name: str) -> None:
        """Find the sandbox with this name, and wake it, or else make it. Two workers may do so at once."""

    @abstractmethod
    async def execute(self, name: str, command: str, input: str, on_output: Callable[[str], None]) -> int:
        """Run `command` with bash in the sandbox's working folder, at most once, and return its exit code.

        `input` is its whole standard input. Call `on_output`, on this event loop, with its standard output as it comes.
        Raise `Transient` only if it surely did not start. perdure sets the limits, and stops the command.
        """

    @abstractmethod
    async def delete(self, name: str) -> None:
        """Delete the sandbox, if there is one, with its processes and snapshots. perdure never calls this itself."""

    async def snapshot(self, name: str) -> str:
        """With `rolls_back`: save the sandbox as it is, and return an id that any worker can restore."""
        raise NotImplementedError

    async def restore(self, name: str, snapshot: str) -> None:
        """With `rolls_back`: make the open sandbox equal to a snapshot. For a fork, that is of another sandbox."""
        raise NotImplementedError

    def name_of(self, session_id: str) -> str:
        """The name of a session's sandbox: up to 63 small letters, digits and hyphens, which do not reveal the id."""
        return f"{self.__prefix}-{opaque(checks.text(session_id, 'The session id'))}"

    @property
    def _sealed(self) -> bool:  # type: ignore[override]
        """It is read before any other use, so a class that is not complete is refused here."""
        kind = type(self)
        if not hasattr(self, "max_output"):
            raise InvalidInput(f"{kind.__name__}.__init__ must call super().__init__().")
        if not isinstance(self.rolls_back, bool):
            raise InvalidInput(f"{kind.__name__}.rolls_back is {checks.brief(self.rolls_back)}: set True or False.")
        if self.rolls_back and (kind.snapshot is RemoteWorkspace.snapshot or kind.restore is RemoteWorkspace.restore):
            raise InvalidInput(f"{kind.__name__} has rolls_back = True, so it must implement snapshot and restore.")
        return self.rolls_back

    def _check(self) -> None:
        """A service that is away must not keep a worker from starting."""

    async def _open(self, opening: Opening) -> RemoteFiles:
        """It reaches the service only when it is first used."""
        journal = _Journal(opening)
        claim = Claim(self, f"{self.__prefix}-{opening.session}", journal.is_held, journal.committed)
        return RemoteFiles(self, claim, self.__env, journal.edit_of)


class _Journal:
    """What a claim asks of Redis. It asks from the service loop, and the connections belong to the worker's."""

    def __init__(self, opening: Opening) -> None:
        self._opening, self._loop, self._volume = opening, asyncio.get_running_loop(), Volume(WORKSPACE)

    async def is_held(self) -> bool:
        return await self._on_worker_loop(self._opening.is_held)

    async def committed(self) -> str:
        self._volume = await self._on_worker_loop(lambda: self._opening.volumes.load(self._opening.session, WORKSPACE))
        return node.data.decode(errors="replace") if (node := self._volume.tree.get(_SNAPSHOT)) else ""

    def edit_of(self, snapshot: str) -> FilesEdit | None:
        return self._volume.edit(self._volume.tree | {_SNAPSHOT: Node("link", snapshot.encode())})

    async def _on_worker_loop(self, function: Callable[[], Awaitable[T]]) -> T:
        async def call() -> T:
            return await function()

        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call(), self._loop))
