"""A server on streamable HTTP, through the SDK's own transport.

The SDK hides a response's status, which tells whether a call may have started, so hooks on its HTTP client report that.
"""

import asyncio
import json
import logging
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cache
from time import time
from typing import Any

import httpx2
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types import INTERNAL_ERROR

from perdure.consumers.mcp.credentials import Headers
from perdure.consumers.mcp.delivery import Dispatcher, NotSent
from perdure.state.common import codec
from perdure.state.common.errors import InvalidInput
from perdure.state.common.redaction import error_text, redact

MAX_REPLY_BYTES = codec.MAX_RESULT_BYTES
_MAX_ERROR_BYTES = 64 * 1024
_CONNECT_SECONDS, _NOTIFY_SECONDS, _LONGEST_RETRY_AFTER = 10.0, 5.0, 3600.0
# Less than common servers keep one: a request on a connection that its server is just closing would be a cut call.
_KEEP_ALIVE_SECONDS = 1.0
_ESCAPE = re.compile(rb"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(?P<lone>\\ud[89a-f]\w\w)", re.IGNORECASE)


def _without_secrets(record: logging.LogRecord) -> bool:
    """The SDK logs replies, which may echo a credential. A traceback has only their ends, which cannot be redacted."""
    record.msg, record.args, record.exc_info = redact(record.getMessage()), (), None
    return True


logging.getLogger(streamable_http_client.__module__).addFilter(_without_secrets)


class HttpError(MCPError):
    """An error status, with the JSON-RPC error in its body if it has one."""

    def __init__(self, response: httpx2.Response, body: bytes) -> None:
        self.status, self.had_session = response.status_code, MCP_SESSION_ID in response.request.headers
        self.retry_after = _retry_after(response.headers.get("retry-after", ""))
        match _parsed(body):
            case {"error": {"code": int(code), "message": str(text)} as error}:
                self.is_rpc = True
                super().__init__(code, codec.well_formed(text), error.get("data"))
            case _:
                self.is_rpc = False
                super().__init__(INTERNAL_ERROR, body.decode(errors="replace").strip() or response.reason_phrase)

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.message}"


class _Failed(httpx2.RequestError):
    """The SDK fails only the one request for this type, and gives it as the cause."""

    def __init__(self, error: Exception) -> None:
        super().__init__(type(error).__name__)  # the SDK logs it, and a body may echo a credential
        self.error = error


class _HttpDispatcher(Dispatcher):
    async def send_raw_request(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        try:
            return await super().send_raw_request(*args, **kwargs)
        except ConnectionClosedError as error:
            match cause := error.__cause__:
                case _Failed():
                    raise cause.error from None
                # A GET resumes the stream of a request that did arrive.
                case httpx2.ConnectError() | httpx2.ConnectTimeout() if cause.request.method == "POST":
                    raise NotSent(error_text(cause)) from None
            raise


@asynccontextmanager
async def connect(url: str, headers: Headers) -> AsyncIterator[Dispatcher]:
    """Each has a client of its own, so no connection or cookie is shared with another."""
    client = httpx2.AsyncClient(
        headers=headers | {"accept-encoding": "identity"},
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=_KEEP_ALIVE_SECONDS),
        timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
        verify=_tls(),
        event_hooks={"request": [_before_request], "response": [_after_response]},
    )
    transport = streamable_http_client(
        url, http_client=client, max_sse_event_size=MAX_REPLY_BYTES, keep_open_on_network_error=True
    )
    async with client, transport as streams:
        yield _HttpDispatcher(*streams)


def check_url(url: str) -> None:
    with suppress(httpx2.InvalidURL, TypeError):
        if (parsed := httpx2.URL(url)).scheme in ("http", "https") and parsed.host:
            return
    raise InvalidInput("its url= is not an http:// or https:// URL")


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()  # loading the certificates is most of the cost of a client


async def _before_request(request: httpx2.Request) -> None:
    """The SDK sends nothing else while it waits for a notification to be accepted."""
    message = _parsed(await request.aread()) or {}
    if request.method != "GET" and not ("id" in message and "method" in message):
        request.extensions["timeout"] = httpx2.Timeout(_NOTIFY_SECONDS).as_dict()


async def _after_response(response: httpx2.Response) -> None:
    if response.request.method == "POST" and response.is_error:
        raise _Failed(HttpError(response, await _error_body(response)))
    if response.request.method == "POST" and response.status_code in (307, 308) and "location" in response.headers:
        here, there = response.url, response.url.join(response.headers["location"])
        if (here.host, here.port) != (there.host, there.port):  # the SDK would refuse it too, but lose the status
            why = f"the redirect to {there.scheme}://{there.netloc.decode()} is not followed: check url="
            raise _Failed(HttpError(response, why.encode()))
    if response.request.method == "DELETE" and response.status_code in (400, 404):
        response.status_code = 204  # or the SDK would warn that it could not end a session that is gone
    if isinstance(response.stream, httpx2.AsyncByteStream) and "content-encoding" not in response.headers:
        is_events = response.headers.get("content-type", "").lower().startswith("text/event-stream")
        response.stream = _Body(response.stream, by_line=is_events)


class _Body(httpx2.AsyncByteStream):
    """Limits a message's size, and mends half characters.

    JavaScript leaves one wherever it cuts a text inside an emoji, and the SDK would lose the whole result for it.
    """

    def __init__(self, stream: httpx2.AsyncByteStream, *, by_line: bool) -> None:
        self._stream, self._by_line = stream, by_line

    async def __aiter__(self) -> AsyncIterator[bytes]:
        held = bytearray()
        async for chunk in self._stream:
            if self._by_line and (end := max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1):
                yield _mended(bytes(held) + chunk[:end])
                held, chunk = bytearray(), chunk[end:]
            held += chunk
            if len(held) > MAX_REPLY_BYTES:
                raise _Failed(ConnectionError(f"its reply is larger than {MAX_REPLY_BYTES >> 20} MiB"))
        yield _mended(bytes(held))

    async def aclose(self) -> None:
        await self._stream.aclose()


def _mended(text: bytes) -> bytes:
    return _ESCAPE.sub(lambda found: rb"\ufffd" if found["lone"] else found[0], text)


async def _error_body(response: httpx2.Response) -> bytes:
    """The status stands even if its body never comes."""
    body = b""
    with suppress(httpx2.HTTPError, TimeoutError):
        async with asyncio.timeout(_NOTIFY_SECONDS):
            async for chunk in response.aiter_bytes():
                if len(body := body + chunk) > _MAX_ERROR_BYTES:
                    break
    return body


def _parsed(data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def _retry_after(text: str) -> float | None:
    with suppress(ValueError, OverflowError):
        seconds = (
            float(text) if text.replace(".", "", 1).isdigit() else parsedate_to_datetime(text).timestamp() - time()
        )
        return min(max(seconds, 0), _LONGEST_RETRY_AFTER)
    return None
