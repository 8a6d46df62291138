"""An MCP server's tools as an agent's. The SDK is an extra, and is imported when a worker starts."""

import asyncio
import contextvars
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, cast

from perdure.consumers.definitions.signature import BadArguments, Signature
from perdure.consumers.definitions.tool import AnyTool, Tool, ToolOptions
from perdure.consumers.errors import ToolError, Transient
from perdure.state.common import checks, redaction
from perdure.state.common.errors import InvalidInput
from perdure.state.common.redaction import error_text

_CONNECT_SECONDS = 30.0
# JSON-RPC's codes for a request that was refused before any tool ran.
_REFUSALS = (-32600, -32601, -32602)


class MCPServer:
    """Put it in an agent's `tools=`. Each of its tools is offered as NAME_TOOL, and is `never` by default.

    Args:
        command: A server on stdio, as a program and its arguments. It gets `env`, and PATH, HOME and the like.
        url: A server on streamable HTTP, which is sent `headers`.
        tools: Only these of its tools.
        options: `@tool`'s options by the server's name for the tool, with '*' for all.
    """

    def __init__(
        self,
        name: str,
        *,
        command: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        tools: Sequence[str] | None = None,
        options: Mapping[str, ToolOptions] | None = None,
    ) -> None:
        self.name = checks.name(name, "The MCP server's name")
        if bool(command) == bool(url):
            raise InvalidInput(f"The MCP server {name} needs either command= or url=.")
        for values in (env or {}, headers or {}):
            redaction.hide([value for key, value in values.items() if redaction.is_secret_name(key)])
        self.__perdure__ = _Connection(
            self.name,
            [str(part) for part in checks.several(command, f"command= of {name}")] if command else None,
            dict(env or {}),
            url,
            dict(headers or {}),
            None if tools is None else checks.several(tools, f"tools= of {name}"),
            dict(options or {}),
        )

    def __repr__(self) -> str:
        return f"<MCPServer {self.name}>"


@dataclass(eq=False, repr=False)
class _Connection:
    """The engine's interface to a server. It connects on first use."""

    name: str
    _command: list[str] | None
    _env: dict[str, str]
    _url: str | None
    _headers: dict[str, str]
    _only: list[str] | None
    _options: dict[str, ToolOptions]
    _tools: list[AnyTool] | None = None
    _connection: tuple[asyncio.Task[None], asyncio.Future[Any]] | None = None

    async def discover(self) -> list[AnyTool]:
        if self._tools is not None:
            return self._tools
        listed: list[Any] = []
        cursor = None
        try:
            async with asyncio.timeout(_CONNECT_SECONDS), self._client() as client:
                while not listed or cursor:
                    page = await client.list_tools(cursor=cursor)
                    listed, cursor = listed + page.tools, page.next_cursor
                    if not page.tools:
                        break
        except ImportError:
            raise InvalidInput(
                f"The MCP server {self.name} needs the SDK: install perdure with its 'mcp' extra."
            ) from None
        except Exception as error:
            raise InvalidInput(f"The tools of the MCP server {self.name} could not be listed: {_why(error)}.") from None
        names = [each.name for each in listed]
        if unknown := [name for name in (*(self._only or ()), *self._options) if name not in (*names, "*")]:
            raise InvalidInput(f"The MCP server {self.name} has no tool {unknown[0]!r}. It has: {', '.join(names)}.")
        self._tools = [self._as_tool(each) for each in listed if self._only is None or each.name in self._only]
        return self._tools

    def _as_tool(self, listed: Any) -> AnyTool:
        async def call(**arguments: Any) -> Any:
            return await self._call(listed.name, arguments)

        name = re.sub(r"[^A-Za-z0-9_-]", "_", f"{self.name}_{listed.name}")[:64]
        options: Any = {"name": name, **self._options.get("*", {}), **self._options.get(listed.name, {})}
        tool = Tool(call, **options)
        tool.signature = _SchemaSignature(listed.description or "", listed.input_schema)
        return tool

    async def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        from mcp.shared.exceptions import MCPError

        if self._connection is None or self._connection[0].done():
            ready: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
            # Outside this attempt's context, or a server on stdio would end with it.
            self._connection = asyncio.create_task(self._stay_connected(ready), context=contextvars.Context()), ready
        task, ready = self._connection
        client = await asyncio.shield(ready)
        if isinstance(client, Exception):
            raise Transient(f"the MCP server {self.name} cannot be reached: {_why(client)}")
        try:
            result = await client.call_tool(name, arguments)
        except Exception as error:
            if isinstance(error, MCPError) and error.code in _REFUSALS:
                raise ToolError(error_text(error, named=False)) from None
            if self._connection is not None and self._connection[0] is task:
                self._connection = None
            task.cancel()
            raise ConnectionError(f"the MCP server {self.name} gave no answer: {_why(error)}") from None
        text = "\n".join(
            block.text if block.type == "text" else f"[{block.type}, left out]" for block in result.content
        )
        if result.is_error:
            raise ToolError(text)
        return text or result.structured_content

    async def _stay_connected(self, ready: asyncio.Future[Any]) -> None:
        """The SDK's client must be closed by the task that opened it."""
        try:
            async with asyncio.timeout(_CONNECT_SECONDS) as limit, self._client() as client:
                limit.reschedule(None)
                ready.set_result(client)
                await asyncio.Event().wait()
        except Exception as error:
            if not ready.done():
                ready.set_result(error)

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection[0].cancel()
            await asyncio.wait([connection[0]], timeout=2)

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[Any]:
        import httpx2
        from mcp import Client, StdioServerParameters
        from mcp.client.streamable_http import streamable_http_client

        async with AsyncExitStack() as stack:
            server: Any
            if self._command:
                server = StdioServerParameters(command=self._command[0], args=list(self._command[1:]), env=self._env)
            else:
                http = httpx2.AsyncClient(headers=self._headers, timeout=httpx2.Timeout(_CONNECT_SECONDS, read=None))
                server = streamable_http_client(cast(str, self._url), http_client=await stack.enter_async_context(http))
            yield await stack.enter_async_context(Client(server))


class _SchemaSignature(Signature):
    def __init__(self, description: str, schema: dict[str, Any]) -> None:
        from jsonschema.validators import validator_for
        from referencing import Registry

        self.description, self.json_schema = description, schema
        self.context_parameter, self.names, self._positional = None, None, []
        self._validator = validator_for(schema)(schema, registry=Registry())  # so that no reference is fetched

    def validate(self, arguments: Any) -> dict[str, Any]:
        try:
            problem = next(self._validator.iter_errors(arguments), None)
        except Exception as error:
            raise BadArguments(f"the server's schema cannot be used: {error_text(error)}") from None
        if problem is not None:
            raise BadArguments(f"{'.'.join(map(str, problem.path)) or 'the value'}: {problem.message[:500]}")
        return dict(arguments)


def _why(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error_text(error)
