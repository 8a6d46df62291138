"""One process's sessions with one server: one for each credential, opened on first use."""

import asyncio
import contextvars
import logging
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

from mcp import ClientSession
from mcp.shared.exceptions import MCPError
from mcp_types import UNSUPPORTED_PROTOCOL_VERSION

from perdure.consumers.mcp.credentials import Headers
from perdure.consumers.mcp.delivery import Dispatcher, NotSent
from perdure.consumers.mcp.http import HttpError
from perdure.consumers.mcp.listing import mend_tools

log = logging.getLogger("perdure.worker")

Connect = Callable[[Headers], AbstractAsyncContextManager[Dispatcher]]

CONNECT_SECONDS = 30.0
IDLE_SECONDS = 300.0
MOST_IDLE = 32
MOST_ABANDONED = 16
_CLOSING_SECONDS, _PING_SECONDS = 2.5, 5.0


class Session:
    def __init__(self, connect: Connect, headers: Headers) -> None:
        self.users = self.abandoned = 0
        self.is_hung = False
        self._checking: asyncio.Task[None] | None = None
        self.expiry: asyncio.TimerHandle | None = None
        self._opened: asyncio.Future[ClientSession | Exception] = asyncio.get_running_loop().create_future()
        self._ended = asyncio.Event()
        # The SDK must be closed by the task that opened it. Outside the attempt's context, or a server on stdio would
        # end with that attempt.
        self.task = asyncio.create_task(self._hold(connect, headers), context=contextvars.Context())

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    async def opened(self) -> ClientSession:
        if isinstance(opened := await asyncio.shield(self._opened), Exception):
            raise opened
        if self._checking is not None:  # a call that is written to a hung process would become uncertain
            await asyncio.wait([self._checking])
        if self.is_hung:
            raise NotSent("it has stopped answering")
        return opened

    def check_health(self, on_hung: Callable[[], None]) -> None:
        """New calls wait until the server has answered a ping. An error is an answer too."""

        async def check(sdk: ClientSession) -> None:
            with suppress(Exception):
                async with asyncio.timeout(_PING_SECONDS) as limit:
                    await sdk.send_ping()
            self._checking = None
            if limit.expired():
                self.is_hung = True
                on_hung()

        sdk = self._opened.result() if self._opened.done() else None
        if isinstance(sdk, ClientSession) and not (self._checking or self.is_hung or self.has_ended):
            self._checking = asyncio.create_task(check(sdk), context=contextvars.Context())

    async def is_lost(self, error: Exception) -> bool:
        """Servers have many ways to say that they do not know a session. Whichever it is, they say it to a ping too."""
        if self.is_hung:
            return isinstance(error, NotSent)
        if not (isinstance(error, HttpError) and error.had_session) or error.status == 429 or error.status > 500:
            return False
        try:
            async with asyncio.timeout(_PING_SECONDS):
                await (await self.opened()).send_ping()
        except Exception as answer:
            return isinstance(answer, HttpError) and answer.status == error.status
        return False

    def close(self) -> None:
        if self.expiry is not None:
            self.expiry.cancel()
        if not self._opened.done():
            self.task.cancel()
        self._ended.set()

    async def _hold(self, connect: Connect, headers: Headers) -> None:
        try:
            async with connect(headers) as dispatcher:
                self._ended = dispatcher.ended
                layers = [_keep_result_whole, mend_tools]
                async with ClientSession(dispatcher=dispatcher, middleware=layers, validate_tool_results=False) as sdk:
                    try:
                        async with asyncio.timeout(CONNECT_SECONDS):
                            await _negotiate(sdk)
                    except Exception as error:  # here, because the SDK would wrap it, and takes seconds to close
                        return self._fail(error)
                    self._opened.set_result(sdk)
                    await self._ended.wait()
        except Exception as error:
            self._fail(error)
        finally:
            self._fail(ConnectionError("its session was closed"))

    def _fail(self, error: Exception) -> None:
        self._ended.set()
        if not self._opened.done():
            self._opened.set_result(error)


async def _negotiate(sdk: ClientSession) -> None:
    """Servers from before 2026 turn the probe down in many ways, and need the handshake."""
    try:
        await sdk.discover()
    except (MCPError, RuntimeError, ValueError, TimeoutError):
        try:
            await sdk.initialize()
        except MCPError as error:
            if error.code != UNSUPPORTED_PROTOCOL_VERSION:
                raise
            await sdk.discover()  # a server that was slow to start has taken the probe after all


async def _keep_result_whole(message: Any, call_next: Any) -> Any:
    """The SDK refuses a whole result for one block that it does not know, and leaves out fields that it does not."""
    result = await call_next(message)
    if message.method != "tools/call":
        return result
    return {"resultType": "complete", "content": [], "structuredContent": result}


class Sessions:
    """With `expire`, a session that nobody uses is closed after a while, or sooner if there are many."""

    def __init__(self, name: str, connect: Connect, *, on_http: bool = False, expire: bool = False) -> None:
        self._name, self._connect, self._on_http, self._expire = name, connect, on_http, expire
        self._current: OrderedDict[frozenset[tuple[str, str]], Session] = OrderedDict()
        self._open: set[Session] = set()

    @asynccontextmanager
    async def use(self, headers: Headers) -> AsyncIterator[Session]:
        key = frozenset(headers.items())
        if (session := self._current.get(key)) is None or session.has_ended:
            session = self._current[key] = new = Session(self._connect, headers)
            self._open.add(new)
            new.task.add_done_callback(lambda _: self._open.discard(new))
        if session.expiry is not None:
            session.expiry.cancel()
        session.users += 1
        try:
            yield session
        except asyncio.CancelledError:
            # Before 2026, the stream of a cancelled call may stay open for as long as its session does.
            session.abandoned += 1
            if not self._on_http:
                session.check_health(lambda: self._replace_hung(headers, session))
            elif session.abandoned == MOST_ABANDONED:
                self.retire(headers, session)
            raise
        finally:
            session.users -= 1
            if not session.users:
                self._rest(key, session)

    def retire(self, headers: Headers, session: Session) -> None:
        """Later calls get another. Those that are under way in it go on, and the last of them closes it."""
        if self._current.get(key := frozenset(headers.items())) is session:
            del self._current[key]
        if not session.users:
            session.close()

    async def close(self) -> None:
        self._current.clear()
        for session in self._open:
            session.close()
        if self._open:
            await asyncio.wait([session.task for session in self._open], timeout=_CLOSING_SECONDS)

    def _replace_hung(self, headers: Headers, session: Session) -> None:
        log.warning("The MCP server %s does not answer a ping, so its process is replaced", self._name)
        self.retire(headers, session)

    def _rest(self, key: frozenset[tuple[str, str]], session: Session) -> None:
        if session.has_ended or self._current.get(key) is not session:
            self.retire(dict(key), session)
        elif self._expire:
            self._current.move_to_end(key)
            session.expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.retire, dict(key), session)
            for headers, oldest in [each for each in self._current.items() if not each[1].users][:-MOST_IDLE]:
                self.retire(dict(headers), oldest)
