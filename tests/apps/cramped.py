"""A worker process under real limits that bind it alone, for root too."""

import asyncio
import ctypes
import os
import resource
import subprocess
import threading
import time

import psutil

from perdure import App, Context, Done, NotDone, Retry, tool
from support import ledger

STACK = 512 * 1024 * 1024
ONCE = Retry(1)


def lifespan():
    if threads := int(os.environ.get("THREADS", 0)):
        threading.stack_size(STACK)
        # The extra stacks' worth is for the allocator's arenas.
        most = psutil.Process().memory_info().vms + (threads + 1) * STACK
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
    if tasks := int(os.environ.get("TASKS", 0)):
        # As a container's limit, this counts threads and processes. It binds a user, so the process becomes a new one.
        resource.setrlimit(resource.RLIMIT_NPROC, (tasks, tasks))
        os.setresuid(*[1_000_000 + os.getpid()] * 2, 0)
        ctypes.CDLL(None).setfsuid(0)
    if files := int(os.environ.get("FILES", 0)):
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    yield


def find(ctx: Context):
    return Done("found") if any(e["key"] == ctx.idempotency_key for e in ledger.entries("paid")) else NotDone()


@tool(reconcile=find, settle=0, retry=ONCE)
def pay(ctx: Context, seconds: float):
    time.sleep(seconds)
    ledger.write("paid", key=ctx.idempotency_key)


@tool(retry=ONCE)
def pay_by_command(ctx: Context, seconds: float):
    time.sleep(seconds)
    subprocess.run(["sleep", "0.05"], check=True)
    ledger.write("paid", key=ctx.idempotency_key)


@tool(retry=ONCE)
async def pay_with_a_file(ctx: Context, seconds: float):
    with open(os.devnull):
        await asyncio.sleep(seconds)
        await asyncio.get_running_loop().getaddrinfo("localhost", 1)
        await asyncio.to_thread(ledger.write, "paid", key=ctx.idempotency_key)


@tool(replay="safe", retry=ONCE)
async def pay_in_steps(ctx: Context, count: int):
    await asyncio.gather(*(ctx.step(f"pay {n}", pay, 0.2) for n in range(count)))


app = App(tasks=[pay, pay_by_command, pay_with_a_file, pay_in_steps], lifespan=lifespan)
