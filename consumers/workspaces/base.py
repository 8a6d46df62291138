"""The base classes of every workspace: its declaration, and its files as one attempt sees them."""

import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from perdure.consumers.errors import ToolError
from perdure.consumers.workspaces import proxy
from perdure.consumers.workspaces.scratch import Scratch
from perdure.state.common import checks
from perdure.state.common.checks import Duration
from perdure.state.common.errors import InvalidInput
from perdure.state.queries.volumes import Volumes

ROOT = "/workspace"
MIB = 1024 * 1024
MAX_COMMAND_BYTES = 100_000
SYSTEM_FILES = os.path.join(os.path.dirname(__file__), "etc")

Environment = Mapping[str, str] | list[str] | tuple[str, ...]


class PathInfo(NamedTuple):
    """`kind` is 'file', 'folder' or 'link'."""

    path: str
    kind: str
    size: int


@dataclass(frozen=True)
class CommandResult:
    """`output` has both streams. If a limit ended the command, `exit_code` is None and `stopped` says which."""

    output: str
    exit_code: int | None
    stopped: str | None = None


@dataclass
class ProcessSpec:
    """A program for the command supervisor to start, with its limits."""

    arguments: list[str]
    env: dict[str, str]
    folder: str = "/"
    seconds: float | None = None
    memory: int | None = None
    processes: int | None = None
    disk: int | None = None
    written: list[str] = field(default_factory=list)
    """The folders that count against `disk`."""
    port: int | None = None
    """For bubblewrap: where to listen, inside its network."""
    hosts: Sequence[proxy.Host] = ()
    """For bubblewrap: those that it may reach through the proxy."""
    lock: int | None = None
    """A descriptor that stays open until all of the program has ended, even if the worker dies."""


class Opening(NamedTuple):
    """What an attempt opens its session's workspace with."""

    volumes: Volumes
    scratch: Scratch
    session: str
    """Its opaque id."""
    context: Any
    """The attempt's `Context`, for the options that are functions."""
    is_held: Callable[[], Awaitable[bool]]
    """Asks Redis whether the attempt still has its step."""
    seconds: float
    """How long the attempt has."""


class NoSeed(Exception):
    """The session's seed could not be fetched. Its cause says why."""


class Backend(NamedTuple):
    """The engine's interface to a workspace."""

    sealed: bool
    """Whether a command can change nothing but files that commit with its step."""
    journaled: bool
    """Whether the files are stored with the session."""
    confined: bool
    """Whether commands have a network of their own, from which they reach only the hosts that are listed."""
    check: Callable[[], None]
    open: Callable[[Opening], Awaitable["Files"]]
    process_spec: Callable[[Sequence[str], str, str, Sequence[str]], ProcessSpec]
    ignores: Callable[[str], bool]
    hosts: Sequence[proxy.Host]
    setup_seconds: float
    """How much longer than its timeout a command may take, because its disk is set up first."""


class Workspace(ABC):
    """`Virtual`, `Sandbox` or `Local`."""

    _sealed = _journaled = _confined = False
    _setup_seconds, _is_altered = 0.0, False
    _hosts: Sequence[proxy.Host] = ()

    def __init_subclass__(cls) -> None:
        # What another's subclass runs, and where, is unknown. So its commands do not inherit `safe`.
        if not cls.__module__.startswith("perdure.") and vars(cls).keys() & {"_open", "_execute", "_process_spec"}:
            cls._is_altered = True

    def __init__(self, *, timeout: Duration, max_output: int) -> None:
        self.timeout = checks.seconds(timeout, "The workspace's timeout=", positive=True)
        self.max_output = checks.count(max_output, "The workspace's max_output=", most=16 * MIB)

    @property
    def __perdure__(self) -> Backend:
        sealed = self._sealed and not self._is_altered
        return Backend(
            sealed,
            self._journaled,
            self._confined,
            self._check,
            self._open,
            self._process_spec,
            self._ignores,
            self._hosts,
            self._setup_seconds,
        )

    @abstractmethod
    def _check(self) -> None:
        """Raise `InvalidInput` if this machine cannot provide the workspace."""

    @abstractmethod
    async def _open(self, opening: Opening) -> "Files": ...

    def _process_spec(self, arguments: Sequence[str], disk: str, home: str, programs: Sequence[str]) -> ProcessSpec:
        """How to start a real program here. `programs` are more of the host's paths to show, read-only."""
        raise NotImplementedError

    def _ignores(self, path: str) -> bool:
        return False


class Files(ABC):
    """A workspace, as `ctx.workspace`. Paths are relative to its root. A failed operation raises `ToolError`."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    @abstractmethod
    def read(self, path: str) -> bytes: ...

    @abstractmethod
    def write(self, path: str, content: str | bytes) -> None:
        """Make or replace a file, with the folders above it."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Remove a file, a link, or a folder with all that is in it."""

    @abstractmethod
    def walk(self, path: str = ".") -> list[PathInfo]:
        """All that lies under a folder, in order. Links are listed, and not followed."""

    async def run(
        self, command: str, *, timeout: Duration | None = None, on_output: Callable[[str], None] | None = None
    ) -> CommandResult:
        """Run a bash command in the root. `timeout` can only shorten the workspace's."""
        limit = self._workspace.timeout
        if timeout is not None:
            limit = min(limit, checks.seconds(timeout, "The command's timeout", positive=True))
        encoded = command.encode("utf-8", "replace")
        if b"\0" in encoded or len(encoded) > MAX_COMMAND_BYTES:
            raise ToolError(f"A command may have no NUL, and up to {MAX_COMMAND_BYTES:,} bytes. Write a script first.")
        return await self._run(encoded.decode(), limit, on_output or (lambda _: None))

    @abstractmethod
    async def _run(self, command: str, timeout: float, on_output: Callable[[str], None]) -> CommandResult: ...


def outside(path: str) -> ToolError:
    return ToolError(f"{checks.brief(path)} is outside the workspace. Use a path relative to its root.")


def environment(given: object, what: str) -> Callable[[], dict[str, str]]:
    """From values, or from the names of the worker's own variables, which are read when a command starts."""
    values: dict[str, Any] = dict(given) if isinstance(given, Mapping) else dict.fromkeys(checks.several(given, what))
    for name, value in values.items():
        if not isinstance(name, str) or not name or "=" in name or "\0" in name:
            raise InvalidInput(f"{what} holds {checks.brief(name)}, which is not a variable's name.")
        if isinstance(given, Mapping) and (not isinstance(value, str) or "\0" in value):
            raise InvalidInput(f"The value of {name} in {what} is not text: pass a str.")
    if isinstance(given, Mapping):
        return values.copy
    return lambda: {name: os.environ[name] for name in values if name in os.environ}
