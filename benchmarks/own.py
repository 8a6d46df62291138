"""perdure's part of `side_by_side`, as a program, so that a release's code can be measured in the same way.

Usage: own.py NAME URL. It prints the seconds for many runs at once, and for each of some runs in turn.
"""

import asyncio
import itertools
import json
import sys
import time

from noop import RESULT, STEPS

from perdure import AsyncClient

WARM_UP, AT_ONCE, IN_TURN = 20, 200, 30
_sessions = map(str, itertools.count())


async def jobs(client):
    """Each step is a whole run, with its own submission. A session keeps ten of them in order."""
    session = next(_sessions)
    runs = await asyncio.gather(*(client.enqueue("step", session=session) for _ in range(STEPS)))
    return await runs[-1].result()


async def nested_steps(client):
    return await (await client.enqueue("workflow")).result()


async def agent_loop(client):
    return await (await client.submit("looper", "Go.")).result()


async def measure(run, url):
    async def timed(count):
        started = time.perf_counter()
        assert await asyncio.gather(*(run(client) for _ in range(count))) == [RESULT] * count
        return time.perf_counter() - started

    async with AsyncClient(url) as client:
        await timed(WARM_UP)
        return await timed(AT_ONCE), [await timed(1) for _ in range(IN_TURN)]


if __name__ == "__main__":
    name, url = sys.argv[1:]
    print(json.dumps(asyncio.run(measure(globals()[name], url))))
