"""List a server's tools, and call them."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, cast

import pydantic_core
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types import PARSE_ERROR
from pydantic import SecretStr

from perdure.consumers.errors import ErrorResult, ToolError, Transient
from perdure.consumers.mcp import credentials, http, results, stdio
from perdure.consumers.mcp.credentials import Headers
from perdure.consumers.mcp.delivery import Delivery, NotSent
from perdure.consumers.mcp.judgement import Verdict, judge
from perdure.consumers.mcp.listing import Unlisted, all_tools
from perdure.consumers.mcp.sessions import CONNECT_SECONDS, Sessions
from perdure.state.common import redaction
from perdure.state.common.redaction import error_text, redact

log = logging.getLogger("perdure.worker")

IDEMPOTENCY_KEY = "perdure/idempotencyKey"
_MOST_RESENDS, _MOST_ROUNDS, _ROUND_SECONDS = 2, 10, 0.1
_SHARE_TO_CONNECT = 0.8
_ERROR_CHARS = 1000


class Call(NamedTuple):
    tool: str
    arguments: dict[str, Any]
    idempotency_key: str
    timeout: float
    output: Callable[[str], None]
    context: object
    """For the function that gives the headers."""


class Client:
    """It belongs to one event loop."""

    def __init__(
        self,
        name: str,
        command: list[str] | None,
        env: dict[str, str],
        url: str,
        headers: Headers | Callable[[Any], Any],
    ) -> None:
        self._title, self._headers = f"the MCP server {name}", headers
        self._on_stdio = bool(command)
        if command:
            stdio.check_command(command, env)
            self._sessions = Sessions(name, lambda _: stdio.connect(command, env))
        else:
            http.check_url(url)
            self._headers = headers if callable(headers) else credentials.checked(headers, "its headers=")
            self._sessions = Sessions(
                name, lambda given: http.connect(url, given), on_http=True, expire=callable(headers)
            )

    async def close(self) -> None:
        await self._sessions.close()

    async def list_tools(self, context: object) -> list[dict[str, Any]]:
        """`context` is no user's. If the headers' function has nothing for that, no headers are sent."""
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                headers, note = await self._headers_for(context), ""
        except (Transient, TimeoutError, ConnectionError) as error:  # a list for nobody may be shorter, and would stay
            raise Unlisted(f"its headers= failed: {_why(error)}") from None
        except Exception as error:
            headers, note = {}, f" (it was sent no headers, because headers= raised {_why(error)} with no principal)"
        with self._hiding(headers):
            async with self._sessions.use(headers) as session:
                try:
                    tools = await all_tools(await session.opened())
                except Exception as error:
                    self._sessions.retire(headers, session)
                    if self._on_stdio and isinstance(error, ConnectionClosedError | NotSent):
                        raise Unlisted("its process ended: see what it wrote to the worker's stderr") from None
                    raise Unlisted(_why(error) + note) from None
        if note:
            log.warning("The tools of %s were listed without a credential, so some may be missing%s", self._title, note)
        return tools

    async def call(self, call: Call) -> Any:
        try:
            pydantic_core.to_json(call.arguments)
        except ValueError as error:  # it would end the SDK's writer, and with that every call on stdio
            raise ToolError(f"The arguments cannot be sent: {error_text(error, named=False)}") from None
        delivery = Delivery(min(CONNECT_SECONDS, call.timeout * _SHARE_TO_CONNECT))
        try:
            async with delivery.attempt():
                headers = await self._headers_for(call.context)
        except (ToolError, Transient):
            raise
        except Exception as error:
            raise Transient(f"headers= of {self._title} failed: {_why(error)}") from None
        with self._hiding(headers):
            result = await self._complete(call, headers, delivery)
            value = results.to_value(result, credentials.secrets_in(headers))
            if result.get("isError"):
                raise ErrorResult(results.redacted(value) or "The tool failed, and gave no reason.")
            return value

    async def _headers_for(self, context: object) -> Headers:
        return await credentials.ask(self._headers, context) if callable(self._headers) else self._headers

    def _hiding(self, headers: Headers) -> AbstractContextManager[None]:
        """An error is likelier than a result to echo a header, so more is hidden, but not what a model may need."""
        shortest, is_a_users = redaction.SHORTEST_MARKED_SECRET, callable(self._headers)
        return redaction.hiding(
            map(SecretStr, credentials.secrets_in(headers, shortest=shortest, suspect_all=is_a_users))
        )

    async def _complete(self, call: Call, headers: Headers, delivery: Delivery) -> dict[str, Any]:
        """Since 2026 a server may answer with its state so far, which it needs back in order to go on."""
        state: str | None = None
        for _ in range(_MOST_ROUNDS):
            result = await self._deliver(call, headers, delivery, state)
            match result.get("resultType", "complete"), result.get("inputRequests"), result.get("requestState"):
                case "complete", _, _:
                    return result
                case "input_required", requests, _ if requests:
                    raise ToolError(redact(f"The tool needs input that cannot be given here: {requests}"))
                case "input_required", _, str(so_far):
                    state, delivery.acknowledged = so_far, True
                    await asyncio.sleep(_ROUND_SECONDS)
                case kind, _, _:
                    raise ConnectionError(redact(f"{self._title} gave a result of the unknown type {kind!r}"))
        raise ConnectionError(f"{self._title} had not finished the call after {_MOST_ROUNDS} rounds")

    async def _deliver(self, call: Call, headers: Headers, delivery: Delivery, state: str | None) -> dict[str, Any]:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            delivery.acknowledged = True
            call.output(redact(_progress(progress, total, message)))

        verdict, resends = None, 0
        while True:
            async with self._sessions.use(headers) as session:
                try:
                    async with delivery.attempt():
                        sdk = await session.opened()
                        if verdict is Verdict.RELIST:
                            await all_tools(sdk)
                        meta: Any = {IDEMPOTENCY_KEY: call.idempotency_key}
                        whole = await sdk.call_tool(
                            call.tool, call.arguments, progress_callback=report, request_state=state, meta=meta
                        )
                        return cast(dict[str, Any], whole.structured_content)
                except Exception as error:
                    verdict = _verdict(error, delivery)
                    if verdict is Verdict.RENEW or await session.is_lost(error):
                        self._sessions.retire(headers, session)
                        verdict = verdict if verdict is Verdict.CUT else Verdict.RENEW
                    if verdict not in (Verdict.RENEW, Verdict.RELIST) or resends == _MOST_RESENDS:
                        raise self._failure(error, verdict, delivery) from None
            resends += 1

    def _failure(self, error: Exception, verdict: Verdict, delivery: Delivery) -> Exception:
        if verdict is Verdict.CUT:
            return ConnectionError(f"{self._title} gave no result: {_why(error)}")
        if verdict is Verdict.REFUSED:
            return ToolError(_why(error))
        what = "did not accept the call" if delivery.sent or isinstance(error, MCPError) else "cannot be reached"
        return Transient(f"{self._title} {what}: {_why(error)}", after=getattr(error, "retry_after", None))


def _verdict(error: Exception, delivery: Delivery) -> Verdict:
    if delivery.acknowledged:
        return Verdict.CUT
    if delivery.sent:
        return judge(error)
    if isinstance(error, http.HttpError) and error.status == 403:
        return Verdict.REFUSED
    return Verdict.RENEW if judge(error) is Verdict.RENEW else Verdict.LATER


def _progress(done: float, total: object, message: object) -> str:
    count = "/".join(str(each).removesuffix(".0") for each in (done, total) if isinstance(each, int | float))
    return f"{message} ({count})\n" if message else f"{count}\n"


def _why(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return "no answer came in time"
    if isinstance(error, pydantic_core.ValidationError):  # its text has the ends of a value, and so of a secret
        first = error.errors()[0]
        return redact(f"its reply is not valid at {'.'.join(map(str, first['loc']))}: {first['msg']}")
    if type(error) is MCPError and error.code == PARSE_ERROR:  # the SDK's own has such a text in it
        return "a message is not valid JSON-RPC"
    if isinstance(error, MCPError):
        # Redacted before it is shortened, which could leave the start of a secret.
        text = redact(f"{error} {error.data}" if error.data else str(error))
        return text if len(text) <= _ERROR_CHARS else f"{text[:_ERROR_CHARS]} [...]"
    return error_text(error, named=not isinstance(error, Unlisted | NotSent | ConnectionError))
