"""What durability adds to an agent whose model takes 200 ms."""

import asyncio
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

from bench import report
from http_loop import RUNS
from loop import script
from noop import RESULT
from own import agent_loop

from perdure import AsyncClient
from perdure.testing import Reply
from support.server import die_with_parent
from support.site import fresh_site

ROUNDS = 11


def slowly(request):
    reply = script(request)
    return replace(Reply(reply) if isinstance(reply, str) else reply, delay=0.2)


async def compare(url, plain):
    async with AsyncClient(url) as client:
        for _ in range(ROUNDS + 1):
            print(file=plain.stdin, flush=True)
            theirs, started = float(plain.stdout.readline()), time.perf_counter()
            assert await asyncio.gather(*(agent_loop(client) for _ in range(RUNS))) == [RESULT] * RUNS
            yield theirs, time.perf_counter() - started


def main():
    async def rounds():
        return [each async for each in compare(site.url, plain)][1:]

    with fresh_site() as site:
        site.model(slowly)
        site.start("worker", "http_loop:app").wait_for_log("is ready")
        command, pipes = [sys.executable, Path(__file__).with_name("http_loop.py")], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipes, stdout=pipes, text=True, preexec_fn=die_with_parent) as plain:
            without, durable = map(median, zip(*asyncio.run(rounds()), strict=True))
    report(f"{RUNS} runs with no durability", f"{without:.2f} s")
    report("the same in perdure", f"{durable:.2f} s")
    report("added", f"{durable / without - 1:.1%}", "8%", durable <= 1.08 * without)
