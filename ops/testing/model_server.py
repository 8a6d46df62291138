"""A model server on loopback that answers from a script, and fails on request."""

import asyncio
import json
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Self

from perdure.consumers.harnesses.programs.wire_ai_sdk import CATALOG_PATH, AiSdk
from perdure.ops.testing import wire
from perdure.ops.testing.script import Fault, Reply, Request, Script, read_request
from perdure.state.common.redaction import error_text


class ScriptedModel:
    """Answers in the formats of OpenAI (Chat Completions and Responses), Anthropic and the AI SDK, streamed or whole.

    The script is a function of the request, or a list with one reply for each turn of a run. A request that
    is made again gets the same reply. Use it as a context manager, and give `env` to the worker.
    """

    def __init__(self, script: Script = ("ok",)) -> None:
        self.script = script
        self.requests: list[Request] = []
        self.open_requests = 0
        self.most_open_requests = 0
        self.url = ""
        self._faults: deque[Fault] = deque()

    @property
    def env(self) -> dict[str, str]:
        """The variables that point the providers' libraries here, with a dummy key."""
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "dummy",
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "dummy",
            "AI_GATEWAY_BASE_URL": self.url,
            "AI_GATEWAY_API_KEY": "dummy",
        }

    def inject(self, *faults: Fault) -> None:
        """Make the next requests fail, one for each fault."""
        self._faults.extend(faults)

    def __enter__(self) -> Self:
        listening = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(listening)), daemon=True)
        self._thread.start()
        listening.wait()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    async def _serve(self, listening: threading.Event) -> None:
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._connection, "127.0.0.1", 0, backlog=4096)
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        listening.set()
        await self._closing.wait()
        server.close()

    async def _connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError, ValueError):
            while not writer.is_closing():
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")
                headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
                if (path := first.split()[1].partition("?")[0].lower()) == CATALOG_PATH:
                    _send_json(writer, "200 OK", json.dumps(wire.CATALOG).encode())
                    continue
                body = json.loads(await reader.readexactly(int(headers.get("content-length", 0))))
                if path == AiSdk.path:
                    body = AiSdk().received(body, headers)
                request = read_request(path, body, time.time())
                self.requests.append(request)
                self.open_requests += 1
                self.most_open_requests = max(self.most_open_requests, self.open_requests)
                try:
                    await self._answer(request, reader, writer)
                finally:
                    self.open_requests -= 1
        writer.close()

    def _scripted(self, request: Request) -> Reply | Fault:
        if request.path not in wire.FORMATS:
            return Fault.status(404, f"The scripted model serves only {', '.join(wire.FORMATS)}.")
        try:
            answer = self.script(request) if callable(self.script) else self.script[request.turn]
        except Exception as error:
            return Fault.status(400, f"The script has no reply for turn {request.turn}: {error_text(error)}")
        return Reply(answer) if isinstance(answer, str) else answer

    async def _answer(self, request: Request, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answer = self._scripted(request)
        fault = answer if isinstance(answer, Fault) else self._faults.popleft() if self._faults else None
        reply = answer if isinstance(answer, Reply) else Reply("An answer that never ends.")
        if fault is not None and fault.kind == "status":
            return _send_error(writer, fault)

        events, kind = list(wire.FORMATS[request.path](reply, request.body, len(self.requests))), b"text/event-stream"
        if not request.body.get("stream"):
            events, kind = wire.unstreamed(request.path, events), b"application/json"
        middle = max((i for i, event in enumerate(events) if event == wire.MIDDLE), default=1)
        writer.write(
            b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ntransfer-encoding: chunked\r\n\r\n" % kind
            + _chunk(events[:middle])
        )
        await writer.drain()
        if fault is None:
            await asyncio.sleep(reply.delay)
            writer.write(_chunk(events[middle:]) + _chunk([]))
        elif fault.kind == "truncate":
            writer.write(_chunk([]))
        else:
            if fault.kind == "stall":
                await reader.read()
            writer.close()


def _chunk(events: list[bytes]) -> bytes:
    data = b"".join(events)
    return b"%x\r\n%b\r\n" % (len(data), data)


def _send_error(writer: asyncio.StreamWriter, fault: Fault) -> None:
    more = "" if fault.retry_after is None else f"retry-after: {fault.retry_after:g}\r\n"
    _send_json(writer, f"{fault.code} Error", wire.error_body(fault), more)


def _send_json(writer: asyncio.StreamWriter, status: str, body: bytes, more_headers: str = "") -> None:
    head = f"HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {len(body)}\r\n{more_headers}\r\n"
    writer.write(head.encode() + body)
