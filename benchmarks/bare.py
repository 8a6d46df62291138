"""The limit for a `ctx.step`: only its durable part, with no queue, client, limits or recovery.

One script serves all steps that are ready in a turn of the event loop. For each it checks a fence, and writes the
marker of the step that has ended together with the intent of the next.
"""

import asyncio
import itertools
import time
from contextlib import contextmanager

import hiredis
from noop import STEPS, step

SCRIPT = """
local replies = {}
for i = 1, #ARGV, 4 do
  local run, fence, result, following = unpack(ARGV, i, i + 3)
  if result == '' then redis.call('SET', 'fence:' .. run, fence, 'NX') end
  local holds = redis.call('GET', 'fence:' .. run) == fence
  if holds and result ~= '' then redis.call('XADD', 'journal:' .. run, '*', 'event', 'marker', 'data', result) end
  if holds and following ~= '' then redis.call('XADD', 'journal:' .. run, '*', 'event', 'intent', 'data', following) end
  replies[#replies + 1] = holds and 1 or 0
end
return replies
"""


class Journal(asyncio.Protocol):
    def __init__(self):
        self._reader, self._arguments, self._ready, self._sent = hiredis.Reader(), [], [], []

    def connection_made(self, transport):
        self._transport = transport

    def advance(self, run, result, following):
        loop = asyncio.get_running_loop()
        if not self._ready:
            loop.call_soon(self._send)
        self._arguments += run, "fence", result, following
        self._ready.append(loop.create_future())
        return self._ready[-1]

    def _send(self):
        self._transport.write(hiredis.pack_command(("EVAL", SCRIPT, 0, *self._arguments)))
        self._sent.append(self._ready)
        self._arguments, self._ready = [], []

    def data_received(self, data):
        self._reader.feed(data)
        while replies := self._reader.gets():
            for future, reply in zip(self._sent.pop(0), replies, strict=True):
                future.set_result(reply)


@contextmanager
def timer(port):
    """Gives a function that times so many runs at once."""
    runs = itertools.count()

    async def run():
        name, result = next(runs), ""
        for number in range(STEPS):
            assert await journal.advance(name, result, number)
            result = await step()
        assert await journal.advance(name, result, "")

    async def timed(count):
        started = time.perf_counter()
        await asyncio.gather(*(run() for _ in range(count)))
        return time.perf_counter() - started

    with asyncio.Runner() as runner:
        transport, journal = runner.run(runner.get_loop().create_connection(Journal, "127.0.0.1", port))
        yield lambda count: runner.run(timed(count))
        transport.close()
