"""perdure's part of `side_by_side`, as a program, so that a release's code can be measured in the same way.

Usage: own.py NAME URL. For each number that it reads, it makes so many runs at once, and prints the seconds.
"""

import asyncio
import itertools
import sys
import time

from noop import RESULT, STEPS

from perdure import AsyncClient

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


async def serve(run, url):
    async with AsyncClient(url) as client:
        for count in map(int, sys.stdin):
            started = time.perf_counter()
            assert await asyncio.gather(*(run(client) for _ in range(count))) == [RESULT] * count
            print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    name, url = sys.argv[1:]
    asyncio.run(serve(globals()[name], url))
