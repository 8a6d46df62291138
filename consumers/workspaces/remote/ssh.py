"""A folder for each session, on a machine that is reached over SSH."""

import asyncio
import os
import re
from collections.abc import Callable
from importlib.util import find_spec
from shlex import quote
from typing import TYPE_CHECKING, Any

from perdure.consumers.errors import Transient
from perdure.consumers.workspaces.base import MIB, Environment
from perdure.consumers.workspaces.remote import service_loop
from perdure.consumers.workspaces.remote.base import RemoteWorkspace
from perdure.consumers.workspaces.remote.claim import Claim
from perdure.state.common import checks
from perdure.state.common.checks import Duration
from perdure.state.common.errors import InvalidInput, MissingRequirement

if TYPE_CHECKING:
    from asyncssh import SSHClientConnection

    from perdure.consumers.workspaces.remote.ssh_connections import Connections

# The script comes as input. So the login shell never parses it, no log has it, and nothing runs until it is sent whole.
_LOADER = """exec bash --norc -c 'LC_ALL=C IFS= read -r -d "" script && eval "$script"'"""
_CONNECT_SECONDS, _KEEPALIVE_SECONDS = 20, 10


class SSH(RemoteWorkspace):
    """Commands run as `user`, and can reach all that this user can, other sessions' folders included.

    Args:
        key: The file with the private key, which has no passphrase. No agent, default key or ssh configuration is used.
        known_hosts: A file in OpenSSH's format. A server whose key is not in it is refused.
        folder: On the server, where the sessions' folders are made. A relative one is in the user's home.
    """

    def __init__(
        self,
        host: str,
        *,
        user: str,
        key: str | os.PathLike[str],
        known_hosts: str | os.PathLike[str],
        port: int = 22,
        folder: str = "perdure",
        prefix: str = "perdure",
        env: Environment = (),
        timeout: Duration = 120.0,
        max_output: int = MIB,
    ) -> None:
        super().__init__(prefix=prefix, env=env, timeout=timeout, max_output=max_output)
        self.host, self.user = checks.text(host, "SSH's host"), checks.text(user, "SSH's user=")
        self.port, self.folder = checks.count(port, "SSH's port=", most=65535), checks.text(folder, "SSH's folder=")
        if folder.startswith("~") or not folder.isprintable():
            raise InvalidInput(f"SSH's folder= is {checks.brief(folder)}: pass a plain path. It starts in the home.")
        self._key_file, self._known_hosts = _file(key, "key"), _file(known_hosts, "known_hosts")
        self._connections: dict[int, Connections] = {}
        """By process id, because a fork cannot use its parent's."""

    async def open(self, name: str) -> None:
        place = self._place(name)
        await self._must(f"mkdir -p -- {quote(self.folder)} && mkdir -p -m 700 -- {place} {place}/files {place}/home")

    async def execute(self, name: str, command: str, input: str, on_output: Callable[[str], None]) -> int:
        script = f'cd -- {self._place(name)} && export HOME="$(pwd -P)/home" && cd ./files || exit\n{command}'
        return await service_loop.call(self._send(script, input, on_output))

    async def delete(self, name: str) -> None:
        await self.open(name)
        await service_loop.call(Claim(self, name).evict())
        place = self._place(name)
        await self._must(f"chmod -R u+rwX -- {place}; rm -rf -- {place}")  # some tools leave read-only folders

    def _place(self, name: str) -> str:
        if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9-]*-[0-9a-f]{32}", name):
            raise InvalidInput(f"{checks.brief(name)} is not a sandbox's name: pass workspace.name_of(session_id).")
        return quote(os.path.join(".", self.folder, name))

    async def _must(self, script: str) -> None:
        said: list[str] = []
        if await service_loop.call(self._send(script, "", said.append)):
            raise OSError(f"{self.host} said: {''.join(said).strip()[-300:]}")

    async def _send(self, script: str, input: str, on_output: Callable[[str], None]) -> int:
        async with self._own_connections().process(_LOADER) as process:
            process.stdin.write(f"{script}\0{input}")
            process.stdin.write_eof()
            while text := await process.stdout.read(65536):
                on_output(text)
            await process.wait_closed()
            if (code := process.returncode) is None:
                raise ConnectionError(f"{self.host} gave no exit code")
            return code if code >= 0 else 128 - code

    def _own_connections(self) -> "Connections":
        if os.getpid() not in self._connections:
            self._check()
            from perdure.consumers.workspaces.remote.ssh_connections import Connections

            self._connections[os.getpid()] = Connections(self._connect)
        return self._connections[os.getpid()]

    async def _connect(self) -> "SSHClientConnection":
        import asyncssh

        where = f"{self.host}:{self.port}"
        try:
            return await asyncssh.connect(
                self.host, self.port, username=self.user, **await asyncio.to_thread(self._credentials),
                config=None, agent_path=None, gss_host=None, x509_trusted_certs=None, preferred_auth="publickey",
                connect_timeout=_CONNECT_SECONDS, keepalive_interval=_KEEPALIVE_SECONDS,
            )  # fmt: skip
        except asyncssh.HostKeyNotVerifiable:
            why = f"the host key of {where} is not in {self._known_hosts}. Check the key, and add it there"
        except asyncssh.PermissionDenied:
            why = f"{where} refused the key {self._key_file} for {self.user}. Add it to that user's authorized_keys"
        except (asyncssh.Error, OSError, InvalidInput) as error:
            why = f"there is no connection to {where}: {str(error) or type(error).__name__}"
        raise Transient(why)

    def _check(self) -> None:
        if find_spec("asyncssh") is None:
            raise MissingRequirement("An SSH workspace needs asyncssh: install perdure with its 'ssh' extra.")
        self._credentials()

    def _credentials(self) -> dict[str, Any]:
        """Read for each connection, so that keys can be replaced under a running worker."""
        import asyncssh

        option = "key"
        try:
            key = asyncssh.read_private_key(self._key_file)
            option = "known_hosts"
            return {"client_keys": [key], "known_hosts": asyncssh.read_known_hosts(self._known_hosts)}
        except (OSError, ValueError) as error:
            why = error.strerror if isinstance(error, OSError) else error
        raise InvalidInput(f"The file in SSH's {option}= cannot be used: {why}.")


def _file(given: object, option: str) -> str:
    """What was given is never shown, as it may be the key itself."""
    path = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not isinstance(path, str) or not path or not path.isprintable() or "PRIVATE KEY" in path:
        raise InvalidInput(f"SSH's {option}= must be the path of a file.")
    return os.path.abspath(os.path.expanduser(path))
