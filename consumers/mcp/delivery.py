"""Whether a call has left for its server. Only one that has not may be sent again."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher

_current: ContextVar["Delivery"] = ContextVar("perdure_mcp_delivery")


class NotSent(Exception):
    """No byte of the request has reached the server."""


class Delivery:
    """A call must leave within `seconds`. The tool's own deadline would count as a cut, and so must come later."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.sent = False
        self.acknowledged = False
        """The server has shown that it works on the call, so no later refusal says that it had not started."""
        self._deadline = asyncio.get_running_loop().time() + seconds

    @asynccontextmanager
    async def attempt(self) -> AsyncIterator[None]:
        self.sent, outer = False, _current.set(self)
        try:
            async with asyncio.timeout_at(None if self.acknowledged else self._deadline) as self._limit:
                yield
        except NotSent:
            self.sent = False
            raise
        finally:
            _current.reset(outer)

    def leave(self) -> None:
        if self._limit.expired():
            raise TimeoutError
        self._limit.reschedule(None)
        self.sent = True


class Dispatcher(JSONRPCDispatcher[Any]):
    """The SDK raises one error for a connection that had ended before a request, and for one that ended during it."""

    def __init__(self, *streams: Any) -> None:
        super().__init__(*streams)
        self.ended = asyncio.Event()

    async def run(self, *args: Any, **kwargs: Any) -> None:
        try:
            await super().run(*args, **kwargs)
        finally:
            self.ended.set()

    async def send_raw_request(self, method: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if self.ended.is_set():
            raise NotSent("its connection has ended")
        if method == "tools/call":
            _current.get().leave()
        return await super().send_raw_request(method, *args, **kwargs)
