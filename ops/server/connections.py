"""Limit the server's connections, and the time that a request's headers may take. uvicorn does neither."""

import asyncio
import logging
import math
import resource
import socket
import time
from contextlib import suppress
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from perdure.ops.server.replies import refusal

log = logging.getLogger("perdure.server")

MOST_CONNECTIONS = 10_000
BACKLOG, ACCEPT_BATCH = 2048, 8
_SPARE_FILES = 128  # for Redis, the dashboard's files, and connections that are being accepted or refused
_MOST_LINGERING = 32
_HEADER_SECONDS, _LINGER_SECONDS, _UNREAD_SECONDS, _WARNING_SECONDS = 10.0, 1.0, 60, 60.0


def make_room() -> int:
    """Raise the limit on open files as far as is needed and allowed. Returns how many connections fit."""
    wanted = MOST_CONNECTIONS + _SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        return max(soft - _SPARE_FILES, soft // 4)
    return MOST_CONNECTIONS


class Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            # asyncio accepts a whole backlog before any connection can be refused, so it was given a short one.
            listener.listen(BACKLOG)
            if hasattr(socket, "TCP_USER_TIMEOUT"):  # for a client that has stopped reading
                listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_SECONDS * 1000)


class _Pool:
    def __init__(self, most: int) -> None:
        self.most = most
        self.admitted: set[_Connection] = set()
        self.idle: dict[_Connection, asyncio.TimerHandle] = {}
        """Those that have no whole request yet, oldest first, with their timeouts."""
        self.lingering: set[_Connection] = set()
        self.warned = -math.inf


class _Connection(H11Protocol):
    """At the limit, the connection that has been idle longest makes way. A request under way is never cut."""

    pool: _Pool

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        pool = self.pool
        pool.admitted.add(self)
        self._await_request()
        if len(pool.admitted) > pool.most:
            if time.monotonic() - pool.warned > _WARNING_SECONDS:
                pool.warned = time.monotonic()
                log.warning("The server is at its limit of %d connections, and refuses more.", pool.most)
            full = f"The server is at its limit of {pool.most:,} connections. Send the request again."
            next(each for each in pool.idle if not each.transport.get_write_buffer_size()).refuse(
                503, "too_many_connections", full
            )

    def data_received(self, data: bytes) -> None:
        if self in self.pool.admitted:
            super().data_received(data)
            if self._has_request():
                self._stop_timer()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self in self.pool.admitted and not self._has_request() and not self.transport.is_closing():
            self._await_request()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        self.pool.admitted.discard(self)
        self.pool.lingering.discard(self)
        super().connection_lost(exc)

    def refuse(self, status: int, code: str, message: str) -> None:
        self._stop_timer()
        self.pool.admitted.discard(self)
        if self.transport.is_closing():
            return
        body = bytes(refusal(status, code, message).body)
        head = f"HTTP/1.1 {status} \r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        self.transport.write(f"{head}Retry-After: 1\r\nConnection: close\r\n\r\n".encode() + body)
        if len(self.pool.lingering) >= _MOST_LINGERING:
            return self.transport.abort()
        # Closing on unread bytes resets the connection, and the client may then never see why it was refused.
        self.pool.lingering.add(self)
        with suppress(OSError):
            self.transport.write_eof()
        self.loop.call_later(_LINGER_SECONDS, self.transport.abort)

    def _has_request(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _await_request(self) -> None:
        self._stop_timer()
        self.pool.idle[self] = self.loop.call_later(_HEADER_SECONDS, self._time_out)

    def _time_out(self) -> None:
        if self.transport.get_write_buffer_size():
            return self._await_request()  # the client is still reading the reply before
        self.refuse(408, "timeout", f"The request's headers did not come within {_HEADER_SECONDS:g} seconds.")

    def _stop_timer(self) -> None:
        if timer := self.pool.idle.pop(self, None):
            timer.cancel()


def limited_to(most: int) -> Any:
    """A protocol for uvicorn."""
    return type("Connection", (_Connection,), {"pool": _Pool(most)})
