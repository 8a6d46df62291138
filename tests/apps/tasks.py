import asyncio
import ctypes
import os
import signal
import time

from perdure import App, Context, Retry, tool
from support import ledger


@tool(replay="safe")
async def note(ctx: Context, what: str = "note", gate: str | None = None):
    ledger.write(what, key=ctx.idempotency_key, attempt=ctx.attempt)
    await ledger.await_gate(gate)
    return f"{what} {ctx.attempt}"


@tool(replay="never")
def pay(ctx: Context, gate: str | None = None):
    """Pay once."""
    ctx.output("contacting the bank")
    ledger.write("pay", key=ctx.idempotency_key)
    ledger.pass_gate(gate)
    ledger.write("paid")
    return "receipt"


@tool(replay="safe")
async def crash(ctx: Context, after: str | None = None):
    """Crash the interpreter, until the gate 'fixed' is open."""
    await ledger.await_gate(after)
    if not ledger.is_open("fixed"):
        ctx.output("about to crash")
        ctypes.string_at(0)
    return "fixed"


@tool(replay="safe")
def kill_host():
    ledger.write("kill_host")
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(60)


@tool(replay="safe")
def hold_interpreter(seconds: int):
    ledger.write("hold")
    ctypes.PyDLL(None).sleep(seconds)  # PyDLL keeps the interpreter lock
    return "held"


@tool(replay="safe", timeout=0.3, retry=Retry(1))
async def hang_async():
    await asyncio.Event().wait()


@tool(replay="never", timeout=0.3)
def hang_thread():
    ledger.write("hang")
    time.sleep(3600)


@tool(replay="never", timeout=0.3)
async def hang_loop():
    ledger.write("hang")
    time.sleep(3600)


@tool(replay="safe")
def fail():
    if not ledger.is_open("fixed"):
        raise ValueError("\x1b[31m[bold]out of paper")
    return "fixed"


app = App(tasks=[note, pay, crash, kill_host, hold_interpreter, hang_async, hang_thread, hang_loop, fail])
