"""Real commands in a bubblewrap container, on a disk that follows the session."""

import asyncio
import functools
import os
import shutil
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence

from perdure.consumers.workspaces import process
from perdure.consumers.workspaces.base import MIB, ROOT, CommandResult, Environment, ProcessSpec, environment
from perdure.consumers.workspaces.disk import TooMuch
from perdure.consumers.workspaces.journaled import Journaled, Seed, TreeFiles, undone
from perdure.consumers.workspaces.scratch import Scratch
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
_NETWORK = ("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/ssl/certs", "/etc/pki/tls/certs")
_ACCOUNTS = os.path.join(os.path.dirname(__file__), "etc")
_NO_FALLBACK = "perdure never runs a Sandbox's commands on the host"


class Sandbox(Journaled):
    """The container has the host's programs in /usr, read-only, and the session's files in /workspace.

    Args:
        seed: Each session's first files: a folder, or a mapping of paths to text or bytes.
        network: Share the host's network. Commands can then have effects, so they are `never`.
        env: Variables for commands: a mapping, or the names of the worker's own to pass on.
        mounts: More of the host, read-only: each path in the container, with the host's path.
        ignore: Patterns of names, such as "node_modules", that are not stored, and last only as the disk does.
        max_bytes: Of the files that are stored.
        timeout: The limits from here on are for one command, with all that it starts.
    """

    def __init__(
        self,
        *,
        seed: Seed = None,
        network: bool = False,
        env: Environment = (),
        mounts: Mapping[str, str | os.PathLike[str]] | None = None,
        ignore: Iterable[str] = (),
        max_bytes: int = 64 * MIB,
        timeout: Duration = 120.0,
        max_output: int = MIB,
        max_memory: int = 2048 * MIB,
        max_disk: int = 2048 * MIB,
        max_processes: int = 512,
    ) -> None:
        super().__init__(seed=seed, ignore=ignore, max_bytes=max_bytes, timeout=timeout, max_output=max_output)
        if not isinstance(network, bool):
            raise InvalidInput(f"The workspace's network= is {checks.brief(network)}: pass True or False.")
        self.network, self._sealed, self._confined = network, not network, not network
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
        options = [_bubblewrap(os.environ.get("PATH")), *_ISOLATION, *["--share-net"] * self.network]
        for path in ("/tmp", "/dev/shm", *[HOME] * (not home)):
            options += ["--size", str(self.max_memory // 4 + 1), "--tmpfs", path]
        options += _shown((*_SYSTEM, *_NETWORK * self.network))
        for name in ("passwd", "group", *["hosts"] * (not self.network)):
            options += ["--ro-bind", os.path.join(_ACCOUNTS, name), f"/etc/{name}"]
        options += [*(["--bind", home, HOME] if home else []), "--bind", disk, ROOT, "--chdir", ROOT]
        for inner, outer in ({path: path for path in programs} | self._mounts).items():
            options += ["--ro-bind", outer, inner]
        return ProcessSpec(
            [*options, "--remount-ro", "/dev", "--remount-ro", "/", "--", *arguments],
            {"PATH": PATH, "HOME": HOME, "USER": "agent", "LANG": "C.UTF-8"} | self._env(),
            memory=self.max_memory,
            processes=self.max_processes,
            disk=self.max_disk,
            written=[disk, *filter(None, [home])],
        )

    async def _execute(
        self,
        scratch: Scratch,
        session: str,
        files: TreeFiles,
        command: str,
        timeout: float,
        on_output: Callable[[str], None],
    ) -> CommandResult:
        disk, sound = scratch.take(session), False
        try:
            await asyncio.to_thread(disk.write, dict(files.tree))
            spec = self._process_spec(["/bin/bash", "-c", command], disk.path, "", ())
            spec.seconds = timeout
            result = await process.run(spec, self.max_output, on_output)
            try:
                files.tree = dict(await asyncio.to_thread(disk.scan, self.max_bytes, self._ignores))
            except TooMuch as error:
                return undone(result, error)
            sound = result.stopped is None
            return result
        finally:
            if sound:
                scratch.keep(session, disk)
            else:
                scratch.discard(disk)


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
