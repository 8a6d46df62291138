"""The HTTP proxy that is a Sandbox's one way out, to the hosts that its network= lists."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput

PORT = 47_601

_ENTRY = re.compile(r"(?P<name>(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*|\[[0-9a-f:]+\])\.?(:(?P<port>[0-9]{1,5}))?")
_OWN_NAMES = ("127.0.0.1", "localhost", "127.0.0.2")
_DROPPED_HEADERS = (b"host:", b"connection:", b"proxy-")
_MOST_CONNECTIONS = 128
_CONNECT_SECONDS = 30.0


class Host(NamedTuple):
    name: str
    port: int | None

    def covers(self, name: str, port: int) -> bool:
        is_named = name.endswith(self.name[1:]) if self.name.startswith("*") else name == self.name
        return is_named and self.port in (None, port)


def hosts_in(given: object) -> list[Host]:
    hosts = []
    for entry in checks.several(given, "The workspace's network="):
        if not (found := _ENTRY.fullmatch(entry.strip().lower()) if isinstance(entry, str) else None):
            raise InvalidInput(
                f"The workspace's network= has {checks.brief(entry)}: pass hosts with no scheme or path, such as "
                "'example.com', '*.example.com' or 'example.com:8443'."
            )
        hosts.append(Host(found["name"].strip("[]"), int(found["port"]) if found["port"] else None))
    return hosts


def own_address(hosts: Sequence[Host]) -> str:
    """An address of the container's own that is not sent to the proxy."""
    return next((name for name in _OWN_NAMES if all(name != each.name for each in hosts)), _OWN_NAMES[-1])


def variables(hosts: Sequence[Host]) -> dict[str, str]:
    """A command's own servers are reached directly, under the names that are not listed."""
    own = [name for name in (*_OWN_NAMES, "::1") if all(name != each.name for each in hosts)]
    lower = dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{PORT}") | {"no_proxy": ",".join(own)}
    return lower | {name.upper(): value for name, value in lower.items()} | {"NODE_USE_ENV_PROXY": "1"}


@asynccontextmanager
async def serving(listener: socket.socket, hosts: Sequence[Host]) -> AsyncIterator[None]:
    connections, room = set[asyncio.Task[None]](), asyncio.Semaphore(_MOST_CONNECTIONS)

    async def accept() -> None:
        while await room.acquire():
            client, _ = await asyncio.get_running_loop().sock_accept(listener)
            connections.add(task := asyncio.Task(_serve(client, hosts)))
            task.add_done_callback(connections.discard)
            task.add_done_callback(lambda _: room.release())

    listener.setblocking(False)
    with listener:
        accepting = asyncio.Task(accept())
        try:
            yield
        finally:
            for task in (ending := [accepting, *connections]):
                task.cancel()
            await asyncio.wait(ending)


async def _serve(client: socket.socket, hosts: Sequence[Host]) -> None:
    with suppress(OSError, ValueError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        reader, writer = await asyncio.open_connection(sock=client)
        with closing(writer):
            name, port, head = _parsed(await reader.readuntil(b"\r\n\r\n"))
            if not (listed := [each for each in hosts if each.covers(name, port)]):
                return _refuse(writer, 403, f"{name}:{port} is not among the hosts that this workspace may reach")
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    far_reader, far_writer = await _connect(name, port, any(each.name == name for each in listed))
            except OSError:
                return _refuse(writer, 502, f"{name}:{port} cannot be reached")
            with closing(far_writer):
                far_writer.write(head) if head else writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
                sending = asyncio.Task(_pipe(reader, far_writer))
                try:
                    await _pipe(far_reader, writer)
                finally:
                    sending.cancel()


def _parsed(head: bytes) -> tuple[str, int, bytes]:
    """The host, the port, and what to send it first. A tunnel has nothing."""
    first, *headers = head.rstrip().split(b"\r\n")
    method, target, version = first.decode("ascii").split(" ")
    url = urlsplit(f"//{target}" if method == "CONNECT" else target)
    if not (url.hostname and re.fullmatch(r"[\w.:-]+", url.hostname)) or url.scheme not in ("", "http"):
        raise ValueError(target)
    name, port = url.hostname.removesuffix("."), url.port or 80
    if method == "CONNECT":
        return name, port, b""
    # One request to a connection, since the next might be for another host.
    path = (url.path or "/") + f"?{url.query}" * bool(url.query)
    own = f"{method} {path} {version}\r\nhost: {url.netloc.rpartition('@')[2]}\r\nconnection: close".encode()
    return name, port, b"\r\n".join([own, *(h for h in headers if not h.lower().startswith(_DROPPED_HEADERS)), b"\r\n"])


async def _connect(name: str, port: int, is_exact: bool) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Others may make names under a wildcard, so those must not lead to the worker's own machine."""
    for *_, (host, *_) in await asyncio.get_running_loop().getaddrinfo(name, port, type=socket.SOCK_STREAM):
        address = ipaddress.ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        if is_exact or not (address.is_loopback or address.is_link_local or address.is_unspecified):
            with suppress(OSError):
                return await asyncio.open_connection(str(host), port)
    raise ConnectionRefusedError


async def _pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
        writer.write_eof()


def _refuse(writer: asyncio.StreamWriter, status: int, why: str) -> None:
    """In the status line too, since that is all that a client shows of a tunnel's refusal."""
    writer.write(
        f"HTTP/1.1 {status} {why}\r\nconnection: close\r\ncontent-length: {len(why) + 1}\r\n\r\n{why}\n".encode()
    )
