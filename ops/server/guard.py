"""The checks on every request before a route sees it: its host, its origin, its token and its size."""

import asyncio
import ipaddress
import re
import time
from collections.abc import Iterable
from contextlib import suppress

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from perdure.ops.server.replies import refusal
from perdure.ops.server.tokens import Tokens
from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput

# These hold no data, and a browser or a probe must reach them before it can have a token.
_OPEN_PATHS = re.compile(r"/|/healthz|/openapi\.json|/assets(/[\w.-]+){1,3}")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::[0-9]{1,5})?")
_ORIGIN = re.compile(rf"[a-z][a-z0-9+.-]*://{_HOST.pattern}")
_LINGER_SECONDS = 1.0
_BODY_SECONDS, _SLOWEST_BYTES_A_SECOND = 10.0, 1000
_TOO_SLOW = (
    f"The body stopped for {_BODY_SECONDS:g} seconds, or came at under {_SLOWEST_BYTES_A_SECOND:,} bytes a second."
)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_PREFLIGHT = {"Access-Control-Allow-Methods": "GET, POST", "Access-Control-Max-Age": "600"}


def host_name(host: str) -> str | None:
    found = _HOST.fullmatch(host.lower())
    return found and (found[1] or found[2])


def checked_origin(given: str) -> str:
    """As a browser sends it: in lower case, with no path and no default port."""
    origin = given.lower().removesuffix("/")
    if not _ORIGIN.fullmatch(origin):
        raise InvalidInput(
            f"--allow-origin is {checks.brief(given)}: pass one site's scheme, name and any port, "
            "such as https://app.example.com or http://localhost:3000."
        )
    return origin.removesuffix({"http": ":80", "https": ":443"}.get(origin.partition(":")[0], ""))


def is_loopback(name: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(name).is_loopback
    return name == "localhost"


def bearer(headers: Headers) -> str | None:
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else None


async def _linger(receive: Receive) -> None:
    """Closing on unread bytes resets the connection, and the client may then never see why it was refused."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_LINGER_SECONDS):
            while (await receive()).get("more_body"):
                pass


class Guard:
    """`public` says that the server listens beyond loopback, and so is rightly called by any of its addresses."""

    def __init__(
        self, app: ASGIApp, tokens: Tokens, hosts: Iterable[str], origins: Iterable[str], public: bool, max_body: int
    ) -> None:
        self._app, self._tokens, self._public, self._max_body = app, tokens, public, max_body
        self._hosts, self._origins = frozenset(hosts), frozenset(origins)
        self._too_large = f"The body is larger than {max_body:,} bytes. Store it elsewhere and pass a reference."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, room = Headers(scope=scope), self._max_body
        has_more = headers.get("content-length", "0") != "0" or "transfer-encoding" in headers
        deadline, is_answering = time.monotonic() + _BODY_SECONDS, False

        async def receive_within_limit() -> Message:
            nonlocal room, has_more, deadline
            try:
                async with asyncio.timeout(deadline - time.monotonic() if has_more else None):
                    message = await receive()
            except TimeoutError:
                return refuse(408, _TOO_SLOW)
            size, has_more = len(message.get("body", b"")), message.get("more_body", False)
            room -= size
            deadline = min(deadline + size / _SLOWEST_BYTES_A_SECOND, time.monotonic() + _BODY_SECONDS)
            return message if room >= 0 else refuse(413, self._too_large)

        def refuse(status: int, why: str) -> Message:
            if is_answering:
                return {"type": "http.disconnect"}  # it is too late for a status, so an event stream just ends
            raise HTTPException(status, why)

        async def send_with_headers(message: Message) -> None:
            nonlocal is_answering
            if message["type"] == "http.response.start":
                is_answering = True
                # Keeping the connection would mean reading the rest of a body that was refused.
                MutableHeaders(scope=message).update(_HEADERS | ({"Connection": "close"} if has_more else {}))
                if not (message["status"] == 200 and scope["path"].startswith("/assets/")):
                    MutableHeaders(scope=message)["Cache-Control"] = "no-store"
                MutableHeaders(scope=message).update(self._cors_headers(scope, headers))
            elif has_more and not message.get("more_body"):
                await send({**message, "more_body": True})
                await _linger(receive)
                message = {"type": "http.response.body"}
            await send(message)

        await (self._refusal(scope, headers) or self._app)(scope, receive_within_limit, send_with_headers)

    def _refusal(self, scope: Scope, headers: Headers) -> Response | None:
        host = headers.get("host", "")
        if not self._is_ours(host_name(host)):
            message = (
                f"This server does not answer to {checks.brief(host)}. If that is its name, pass it to --allow-host."
            )
            return refusal(403, "foreign_host", message)
        if _OPEN_PATHS.fullmatch(scope["path"]) and scope["method"] in ("GET", "HEAD"):
            return None
        if self._is_allowed_origin(scope, headers):
            if scope["method"] == "OPTIONS":  # a browser sends no token with a preflight
                asked = headers.get("access-control-request-headers", "")
                return Response(status_code=204, headers=_PREFLIGHT | {"Access-Control-Allow-Headers": asked})
        elif self._is_cross_site(headers, host):
            message = (
                "A page of another site may not call this server. "
                "Call it from your backend, or pass that site to --allow-origin."
            )
            return refusal(403, "cross_site", message)
        if (token := self._tokens.find(bearer(headers))) is None:
            message = "Send a valid token in the header 'Authorization: Bearer TOKEN'."
            return refusal(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})
        scope["token"] = token
        if int(headers.get("content-length", 0)) > self._max_body:
            return refusal(413, "too_large", self._too_large)
        return None

    def _is_allowed_origin(self, scope: Scope, headers: Headers) -> bool:
        return headers.get("origin") in self._origins and scope["path"].startswith("/v1/")

    def _cors_headers(self, scope: Scope, headers: Headers) -> dict[str, str]:
        """Refusals have them too, or the page could not tell its user why."""
        if not self._is_allowed_origin(scope, headers):
            return {}
        exposed = {"Access-Control-Expose-Headers": "Location, Retry-After"}
        return {"Access-Control-Allow-Origin": headers["origin"], "Vary": "Origin", **exposed}

    def _is_ours(self, name: str | None) -> bool:
        """A page that rebinds its own domain to our address still sends that domain here."""
        if name is None:
            return False
        with suppress(ValueError):
            if ipaddress.ip_address(name) and self._public:
                return True
        return is_loopback(name) or name in self._hosts

    def _is_cross_site(self, headers: Headers, host: str) -> bool:
        if headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            return True
        if "origin" not in headers:
            return False
        # A proxy in front may have replaced the Host that the browser sent.
        origin = headers["origin"].partition("://")[2]
        return origin.lower() != host.lower() and not (origin.lower() in self._hosts and not is_loopback(origin))
