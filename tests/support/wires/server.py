import asyncio
import time
from contextlib import suppress
from urllib.parse import unquote

from perdure.ops.testing.model_server import ScriptedModel
from support.wires import clients, formats
from support.wires.script import Answer, HttpError, Received, Stream

_PING_INTERVAL = 0.02


class WireServer(ScriptedModel):
    """Answers in one wire format, whatever the path.

    The script is a function of the `Received` request, or a list with an entry for each request, retries included,
    whose last entry repeats. An entry is a text, an `Answer`, a `Stream` or an `HttpError`.

    `validator` gets each request's body, and returns a problem or a list of them, or fails an assertion. A request with
    a problem gets the provider's 400, and uses up no entry. The problems are kept in `problems`.
    """

    def __init__(self, wire, script=("ok",), validator=None):
        assert wire in clients.WIRES, wire
        super().__init__()
        self.wire, self.validator, self.problems = wire, validator, []
        self.play(script)

    def play(self, script):
        """Start another script from its first entry."""
        self.script, self._played = script, 0

    @property
    def env(self):
        return clients.environment(self.url)

    def model(self, name=None, **options):
        return clients.model(self.wire, self.url, name, **options)

    async def _connection(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
            while not writer.is_closing():
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").strip().split("\r\n")
                headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
                raw = await reader.readexactly(int(headers.get("content-length", 0)))
                self.requests.append(request := Received(first.split()[1], headers, raw, time.time()))
                self.open_requests += 1
                self.most_open_requests = max(self.most_open_requests, self.open_requests)
                try:
                    await self._answer(request, reader, writer)
                finally:
                    self.open_requests -= 1
        writer.close()

    def _scripted(self, request):
        try:
            problem = self.validator and self.validator(request.body)
        except AssertionError as error:
            problem = str(error) or "an assertion failed"
        if problem:
            self.problems.append(problem if isinstance(problem, str) else "; ".join(problem))
            return HttpError(400, self.problems[-1])
        self._played += 1
        script = self.script
        entry = script(request) if callable(script) else script[min(self._played, len(script)) - 1]
        return Answer(entry) if isinstance(entry, str) else entry

    async def _answer(self, request, reader, writer):
        entry = self._scripted(request)
        if isinstance(entry, HttpError):
            headers, body = formats.error_response(self.wire, entry)
            return writer.write(_head(entry.status, headers | {"content-length": len(body)}) + body)

        events = self._events(entry, request)
        writer.write(_head(200, {"content-type": formats.content_type(self.wire), "transfer-encoding": "chunked"}))
        if entry.pings or getattr(entry, "delay", 0):
            writer.write(_chunk(events.pop(0)))
            await asyncio.sleep(getattr(entry, "delay", 0))
            await self._ping(reader, writer, entry.pings)
        writer.write(_chunk(b"".join(events)))
        if entry.ending == "close":
            return writer.write(b"0\r\n\r\n")
        if entry.ending == "pings":
            await self._ping(reader, writer, float("inf"))
        elif entry.ending == "stall":
            await reader.read()
        writer.close()

    def _events(self, entry, request):
        if isinstance(entry, Stream):
            whole = list(entry.events)
        else:
            named_in_path = unquote(request.path).rpartition("/models/")[2].partition(":")[0]
            whole = formats.events(self.wire, entry, {"model": named_in_path} | request.body, len(self.requests))
        events = whole[: entry.cut]
        if entry.partial_bytes:
            events.append(whole[entry.cut][: entry.partial_bytes])
        if isinstance(entry, Answer) and entry.error:
            events.append(formats.error_event(self.wire, entry.error))
        return events

    async def _ping(self, reader, writer, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end and not reader.at_eof():
            writer.write(_chunk(formats.ping(self.wire)))
            await writer.drain()
            await asyncio.sleep(_PING_INTERVAL)


def _head(status, headers):
    lines = [f"HTTP/1.1 {status} Scripted", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join(lines).encode() + b"\r\n\r\n"


def _chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""
