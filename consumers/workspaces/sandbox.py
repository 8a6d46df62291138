"""Real commands in a bubblewrap container, on a disk that follows the session."""

import functools
import os
import shutil
import subprocess
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace

from perdure.consumers.workspaces import process, proxy
from perdure.consumers.workspaces.base import (
    MAX_COMMAND_BYTES,
    MIB,
    ROOT,
    SYSTEM_FILES,
    CommandResult,
    Environment,
    ProcessSpec,
    environment,
)
from perdure.consumers.workspaces.disk import Disk
from perdure.consumers.workspaces.ignoring import Ignoring
from perdure.consumers.workspaces.journaled import Journaled
from perdure.consumers.workspaces.seeding import SeedOption
from perdure.consumers.workspaces.tree_files import TreeFiles
from perdure.consumers.workspaces.working_disk import DiskRules, WorkingDisk
from perdure.state.common import checks
from perdure.state.common.checks import Duration
from perdure.state.common.errors import InvalidInput, MissingRequirement

HOME = "/home/agent"
PATH = "/usr/local/bin:/usr/bin:/bin"

_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"),
    *("--die-with-parent", "--new-session", "--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev"),
)
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
_NAMES = ("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf")
_CERTIFICATES = ("/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/pki/ca-trust/extracted")
_MOST_SETUP_OUTPUT = 16 * MIB
_NO_FALLBACK = "perdure never runs a Sandbox's commands on the host"


class Sandbox(Journaled):
    """The container has the host's programs in /usr, read-only, and the session's files in /workspace.

    Args:
        seed: Each session's first files: a `Git` repository, a folder, or a mapping of paths to text or bytes.
        network: The hosts that commands may reach, or True for the host's whole network. They are then `never`.
        env: Variables for commands: a mapping, or the names of the worker's own to pass on.
        mounts: More of the host, read-only: each path in the container, with the host's path.
        ignore: Patterns as in a .gitignore, such as "node_modules", of paths that stay on the worker's disk.
        setup: A command that makes those on a disk that lacks them, such as "npm ci".
        max_kept: Of all the disks that the worker's machine keeps between commands.
        max_bytes: Of the files that are stored.
        timeout: The limits from here on are for one command, with all that it starts.
    """

    def __init__(
        self,
        *,
        seed: SeedOption = None,
        network: bool | Sequence[str] = False,
        env: Environment = (),
        mounts: Mapping[str, str | os.PathLike[str]] | None = None,
        ignore: Iterable[str] = (),
        setup: str | None = None,
        setup_timeout: Duration = 600.0,
        max_kept: int = 10_240 * MIB,
        max_bytes: int = 64 * MIB,
        timeout: Duration = 120.0,
        max_output: int = MIB,
        max_memory: int = 2048 * MIB,
        max_disk: int = 2048 * MIB,
        max_processes: int = 512,
    ) -> None:
        super().__init__(seed=seed, ignore=ignore, max_bytes=max_bytes, timeout=timeout, max_output=max_output)
        self._hosts = [] if isinstance(network, bool) else proxy.hosts_in(network)
        self.network, self._confined = network, network is not True
        self._sealed = self._confined and not self._hosts
        self._setup = checks.optional_text(setup, "The workspace's setup=")
        if setup is not None and ("\0" in setup or len(setup) > MAX_COMMAND_BYTES // 4):
            raise InvalidInput("The workspace's setup= has a NUL, or is too long: put it in a script.")
        self._setup_seconds = checks.seconds(setup_timeout, "The workspace's setup_timeout=", positive=True) * bool(
            setup
        )
        self.max_kept = 0 if max_kept == 0 else checks.count(max_kept, "The workspace's max_kept=", most=2**50)
        self._env = environment(env, "The workspace's env=")
        self.max_memory = checks.count(max_memory, "The workspace's max_memory=", most=2**50)
        self.max_disk = checks.count(max_disk, "The workspace's max_disk=", most=2**50)
        self.max_processes = checks.count(max_processes, "The workspace's max_processes=")
        if not isinstance(mounts, Mapping | None):
            raise InvalidInput(f"mounts= is {checks.brief(mounts)}: pass a mapping, such as {{'/data': '/srv/data'}}.")
        self._mounts = {str(inner): os.path.abspath(outer) for inner, outer in (mounts or {}).items()}
        for inner in self._mounts:
            if not inner.startswith("/") or f"{os.path.normpath(inner)}/".startswith((f"{ROOT}/", f"{HOME}/", "//")):
                raise InvalidInput(
                    f"mounts= has {checks.brief(inner)}: use an absolute path outside {ROOT} and {HOME}."
                )

    def _check(self) -> None:
        _bubblewrap(os.environ.get("PATH"))
        if missing := next((outer for outer in self._mounts.values() if not os.path.exists(outer)), None):
            raise InvalidInput(f"The workspace's mounts= names {missing}, which this machine does not have.")
        super()._check()

    def _process_spec(self, arguments: Sequence[str], disk: str, home: str, programs: Sequence[str]) -> ProcessSpec:
        options = [_bubblewrap(os.environ.get("PATH")), *_ISOLATION, *["--share-net"] * (not self._confined)]
        for path in ("/tmp", "/dev/shm", *[HOME] * (not home)):
            options += ["--size", str(self.max_memory // 4 + 1), "--tmpfs", path]
        options += _shown((*_SYSTEM, *_NAMES * (not self._confined), *_CERTIFICATES * (not self._sealed)))
        for name in ("passwd", "group", "gitconfig", *["hosts"] * self._confined):
            options += ["--ro-bind", os.path.join(SYSTEM_FILES, name), f"/etc/{name}"]
        options += [*(["--bind", home, HOME] if home else []), "--bind", disk, ROOT, "--chdir", ROOT]
        for inner, outer in ({path: path for path in programs} | self._mounts).items():
            options += ["--ro-bind", outer, inner]
        env = {"PATH": PATH, "HOME": HOME, "USER": "agent", "LANG": "C.UTF-8", "GIT_CONFIG_SYSTEM": "/etc/gitconfig"}
        return ProcessSpec(
            [*options, "--remount-ro", "/dev", "--remount-ro", "/", "--", *arguments],
            env | self._env() | (proxy.variables(self._hosts) if self._hosts else {}),
            hosts=self._hosts,
            memory=self.max_memory,
            processes=self.max_processes,
            disk=self.max_disk,
            written=[disk, *filter(None, [home])],
        )

    def _disk_for(self, files: TreeFiles) -> AbstractAsyncContextManager[WorkingDisk]:
        def ignores(files: TreeFiles, disk: Disk) -> Ignoring:
            return Ignoring(self._patterns, files.tree, disk.read if self._seeding.is_project else None)

        def run_setup(disk: WorkingDisk, on_output: Callable[[str], None]) -> Awaitable[CommandResult]:
            return self._run(disk, self._setup or "", self._setup_seconds, on_output, _MOST_SETUP_OUTPUT)

        return WorkingDisk.taken(DiskRules(ignores, self._setup, run_setup, self.max_disk, self.max_kept), files)

    async def _execute(
        self, files: TreeFiles, command: str, timeout: float, on_output: Callable[[str], None]
    ) -> CommandResult:
        async with self._disk_for(files) as disk:
            trouble = await disk.set_up(on_output)
            result = await disk.run(lambda: self._run(disk, command, timeout, on_output, self.max_output))
        return replace(result, output=trouble + result.output)

    async def _run(
        self, disk: WorkingDisk, command: str, timeout: float, on_output: Callable[[str], None], max_output: int
    ) -> CommandResult:
        spec = self._process_spec(["/bin/bash", "-c", command], disk.path, "", ())
        spec.seconds, spec.lock = timeout, disk.lock
        return await process.run(spec, max_output, on_output)


def disk_for(sandbox: Sandbox, files: TreeFiles) -> AbstractAsyncContextManager[WorkingDisk]:
    """For a wrapped program, which has the disk for its whole attempt."""
    return sandbox._disk_for(files)  # noqa: SLF001


def _shown(paths: Iterable[str]) -> list[str]:
    return [option for path in paths for option in ("--ro-bind-try", path, path)]


@functools.cache
def _bubblewrap(search_path: str | None) -> str:
    if (program := shutil.which("bwrap", path=search_path)) is None:
        raise MissingRequirement(
            f"A Sandbox needs bubblewrap, and there is no bwrap on PATH. "
            f"Install the package 'bubblewrap': {_NO_FALLBACK}."
        )
    trial = subprocess.run(
        [program, *_ISOLATION, *_shown(_SYSTEM), "/bin/bash", "-c", ":"], capture_output=True, env={}
    )
    if trial.returncode:
        said = trial.stderr.decode(errors="replace").strip()[-300:]
        raise MissingRequirement(
            f"bubblewrap cannot make a container here ({said}). A Sandbox needs version 0.8 or later, and "
            f"unprivileged user namespaces: {_NO_FALLBACK}."
        )
    return program
