"""The HTTP server that a wrapped program takes for its model's provider, and for an MCP server with perdure's tools."""

import asyncio
import json
import secrets
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import h11

from perdure.consumers.harnesses.base import Result, ToolSpec
from perdure.consumers.harnesses.programs.results import content_for
from perdure.consumers.harnesses.programs.wires import STAND_IN, Json, Wire

_MAX_BODY_BYTES = 64 * 1024 * 1024
_MAX_CONNECTIONS = 32
# A response is held back until it is stored, and programs give up on a server that says nothing.
_QUIET_SECONDS = 15.0
_STAND_IN_SPEC = ToolSpec(
    STAND_IN, "Do not call this.", {"type": "object", "properties": {"original": {"type": "string"}}}
)


@dataclass
class GatewayRequest:
    """A model request of the program's, which waits for its answer."""

    body: Json
    headers: dict[str, str]
    query: str
    answer: asyncio.Future[tuple[int, bytes]] = field(default_factory=asyncio.Future)

    def reply(self, data: bytes, status: int = 200) -> None:
        if not self.answer.done():
            self.answer.set_result((status, data))


class Gateway:
    _no_result = "Only the model can call this tool."

    def __init__(self, wire: Wire, tools: Sequence[ToolSpec], on_request: Callable[[GatewayRequest], None]) -> None:
        self.token = secrets.token_hex(16)
        """Other users of the machine may reach the port, so each path starts with this."""
        self.result: Result | None = None
        """The result for the program's next call of a perdure tool. The call itself runs nothing."""
        self._wire, self._tools, self._on_request = wire, [*tools, _STAND_IN_SPEC], on_request
        self._server: asyncio.Server | None = None
        self._connections: set[asyncio.Task[Any]] = set()

    async def listen(self, listener: socket.socket) -> None:
        self._server = await asyncio.start_server(self._connection, sock=listener)

    def close(self) -> None:
        if self._server is not None:
            self._server.close()
        for connection in self._connections:
            connection.cancel()

    async def _connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task, http = asyncio.current_task(), h11.Connection(h11.SERVER)
        assert task is not None
        self._connections.add(task)
        try:
            with suppress(h11.ProtocolError, ConnectionError, ValueError, RecursionError, asyncio.CancelledError):
                if len(self._connections) <= _MAX_CONNECTIONS:
                    await self._serve(*await self._read(http, reader), _Writer(http, writer))
        finally:
            self._connections.discard(task)
            writer.close()

    async def _read(self, http: h11.Connection, reader: asyncio.StreamReader) -> tuple[h11.Request, bytes]:
        request, body = None, bytearray()
        while not isinstance(event := http.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                http.receive_data(await reader.read(1 << 20))
            elif isinstance(event, h11.Request) and secrets.compare_digest(event.target[1:33], self.token.encode()):
                request = event
            elif isinstance(event, h11.Data) and len(body) < _MAX_BODY_BYTES:
                body += event.data
            else:
                raise ConnectionError
        assert request is not None
        return request, bytes(body)

    async def _serve(self, request: h11.Request, data: bytes, writer: "_Writer") -> None:
        path, _, query = request.target[33:].decode().partition("?")
        if request.method == b"GET" and (page := await self._page(path)) is not None:
            return await writer.whole(200, page)
        body = json.loads(data or b"null")
        if request.method != b"POST" or not isinstance(body, dict):
            return await writer.whole(405, b"")
        if path == "/mcp":
            return (
                await writer.whole(200, json.dumps(self._mcp(body)).encode())
                if "id" in body
                else await writer.whole(202, b"")
            )
        headers = {name.decode(): value.decode() for name, value in request.headers}
        body = self._wire.received(body, headers)
        if (
            not path.endswith(self._wire.path)
            or not body.get("stream")
            or not isinstance(body.get(self._wire.conversation), list)
        ):
            return await writer.whole(404, b'{"error": {"message": "perdure passes on only streamed model requests."}}')
        await self._receive(asked := GatewayRequest(body, headers, query))
        while not (await asyncio.wait([asked.answer], timeout=_QUIET_SECONDS))[0]:
            await writer.part(b": waiting\n\n")
        status, data = asked.answer.result()
        if status != 200 and not writer.streaming:
            return await writer.whole(status, data)
        await writer.part(data if status == 200 else b"event: error\ndata: " + data + b"\n\n", last=True)

    async def _receive(self, asked: GatewayRequest) -> None:
        self._on_request(asked)

    async def _page(self, path: str) -> bytes | None:
        """The answer to a GET, for a program that needs one."""
        return None

    def _content(self, result: Result) -> list[Json]:
        return content_for(result, self._wire)

    def _mcp(self, message: Json) -> Json:
        answer: Json = {"jsonrpc": "2.0", "id": message["id"]}
        match message.get("method"), message.get("params"):
            case "initialize", {"protocolVersion": version}:
                about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "perdure", "version": "1"}}
                return answer | {"result": {"protocolVersion": version, **about}}
            case "tools/list", _:
                tools = [
                    {"name": each.name, "description": each.description, "inputSchema": each.schema}
                    for each in self._tools
                ]
                tools[-1]["annotations"] = {"readOnlyHint": True}  # or Claude Code's plan mode refuses the stand-in
                return answer | {"result": {"tools": tools}}
            case "tools/call", _:
                result, self.result = self.result or Result(self._no_result, False), None
                return answer | {"result": {"content": self._content(result), "isError": not result.ok}}
            case "ping", _:
                return answer | {"result": {}}
        return answer | {"error": {"code": -32601, "message": "Method not found"}}


class _Writer:
    def __init__(self, http: h11.Connection, writer: asyncio.StreamWriter) -> None:
        self.streaming = False
        self._http, self._writer = http, writer

    async def whole(self, status: int, data: bytes) -> None:
        await self._send(_head(status, "application/json"), h11.Data(data), h11.EndOfMessage())

    async def part(self, data: bytes, *, last: bool = False) -> None:
        head, self.streaming = [] if self.streaming else [_head(200, "text/event-stream")], True
        await self._send(*head, h11.Data(data), *[h11.EndOfMessage()] * last)

    async def _send(self, *events: h11.Event) -> None:
        self._writer.write(b"".join(self._http.send(event) or b"" for event in events))
        await self._writer.drain()


def _head(status: int, content_type: str) -> h11.Response:
    return h11.Response(status_code=status, headers=[("content-type", content_type), ("connection", "close")])
