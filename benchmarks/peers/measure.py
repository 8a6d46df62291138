"""Usage: measure.py restate|dbos|pi|temporal. Run one round on that peer, and print its figures as a JSON line.

Each peer_NAME.py has `start(site)`, which returns a label and `run(name)`. That submits one run and returns the number
of characters that its steps produced.
"""

import asyncio
import importlib
import json
import os
import signal
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median

import uvloop
from common import STEPS, TEXT, Site

PEERS = ("restate", "dbos", "pi", "temporal")
WARM_UP, AT_ONCE, ONE_BY_ONE = 20, 200, 30
PATIENCE = 300


async def workload(run):
    async def timed(phase, count):
        started = time.perf_counter()
        results = await asyncio.gather(*(run(f"{phase}-{number}") for number in range(count)))
        elapsed = time.perf_counter() - started
        if wrong := [result for result in results if result != STEPS * len(TEXT)]:
            raise RuntimeError(f"{len(wrong)} of {count} runs had a wrong result, such as {wrong[0]!r}")
        return elapsed

    await timed("warm-up", WARM_UP)
    together = await timed("together", AT_ONCE)
    alone = median([await timed(f"alone-{number}", 1) for number in range(ONE_BY_ONE)])
    return {"steps_per_second": round(AT_ONCE * STEPS / together, 1), "ms_per_step": round(1000 * alone / STEPS, 2)}


async def measure(name):
    for signum in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signum, asyncio.current_task().cancel)
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=f"peer-{name}-"))
        # Cleared here, before the import, so that neither a server nor a client library finds a key or a proxy.
        path = os.environ.get("PATH", os.defpath)
        os.environ.clear()
        os.environ.update(PATH=path, HOME=folder)
        site = Site(Path(folder), stack)
        label, run = await importlib.import_module(f"peer_{name}").start(site)
        figures = asyncio.create_task(workload(run))
        stack.callback(figures.cancel)
        deadline = time.monotonic() + PATIENCE
        # A peer waits without end for a worker that has died, so watch the processes meanwhile.
        while not figures.done():
            await asyncio.wait([figures], timeout=1)
            site.check()
            if time.monotonic() > deadline:
                raise TimeoutError(f"the round took over {PATIENCE} s")
        return {"label": label, **figures.result()}


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in PEERS:
        sys.exit(f"Usage: measure.py {'|'.join(PEERS)}")
    try:
        print(json.dumps(uvloop.run(measure(sys.argv[1]))))
    except asyncio.CancelledError:
        sys.exit(f"{sys.argv[1]}: interrupted")
    except Exception as error:
        sys.exit(" ".join(f"{sys.argv[1]}: {type(error).__name__}: {error}".split()))
