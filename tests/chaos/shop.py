"""The app under test. Release 2 fits the journals of release 1. A broken release fits neither's."""

import asyncio
import errno
import itertools
import os
import random
import subprocess
import sys
import time
from contextlib import suppress

import pydantic_ai

from chaos import books, host, traps
from chaos.books import SETTLE, TIMEOUT, Line
from perdure import (
    Agent,
    App,
    Context,
    Done,
    Limit,
    NotDone,
    Retry,
    RunFailed,
    SignalTimeout,
    ToolError,
    Transient,
    tool,
)
from perdure.consumers.execution import current
from perdure.harnesses import PydanticAI

RELEASE, BROKEN = int(os.environ["CHAOS_RELEASE"]), bool(os.environ["CHAOS_BROKEN"])
PATIENT = Retry(1000, delay=0.05, max_delay=0.5, on=OSError)
WORKFLOW = {"replay": "safe", "timeout": 30, "retry": PATIENT}


def _request(verb, what):
    lease = current.lease.get()
    return Line(verb, what, lease.idempotency_key, lease.attempt), lease.record["since"] / 1000 + TIMEOUT + SETTLE


def _send(order, verb, what):
    try:
        if books.enter(order, *_request(verb, what)):
            return "done"
    except OSError as error:
        dials.refused_files += error.errno == errno.EMFILE
    raise Transient("The books did not take the request.")


def find(ctx: Context, order: int):
    return Done("done") if books.has(order, ctx.idempotency_key) else NotDone()


RECONCILED = {"reconcile": find, "timeout": TIMEOUT, "settle": SETTLE, "retry": PATIENT}


@tool(**RECONCILED)
def refund(order: int, what: str):
    traps.hold("undo", order)
    return _send(order, "undo", what)


@tool(**RECONCILED, compensate=refund, limit=Limit(concurrency=30))
def pay(order: int, what: str):
    traps.hold("do", order)
    time.sleep(random.uniform(0, 0.05))
    answer = _send(order, "do", what)
    time.sleep(random.uniform(0, 0.05))
    return answer


pay_once = tool(name="pay_once", **RECONCILED, key=lambda order, what: str(order))(pay.function)


@tool(**RECONCILED)
def wire(order: int):
    """It pays through a shell, which has a process session of its own in every second order."""
    script = 'n=0; while [ -e "$0" ] && [ $((n += 1)) -lt 3000 ]; do sleep 0.1; done; "$@"'
    effect, expires = _request("do", "wire")
    payment = map(str, (sys.executable, "-IS", books.__file__, order, expires, *effect))
    try:
        shell = subprocess.Popen(
            ["sh", "-c", script, traps.spring("shell", order) or "", *payment], start_new_session=order % 2 == 0
        )
    except OSError as error:
        raise Transient("The shell did not start.") from error
    if shell.wait():
        raise RuntimeError("The shell failed.")
    return "done"


async def send(order: int, what: str):
    await asyncio.sleep(random.uniform(0, 0.02))
    answer = _send(order, "do", what)
    await asyncio.sleep(random.uniform(0, 0.02))
    return answer


@tool(timeout=TIMEOUT, retry=PATIENT)
async def ship(order: int):
    """It has no reconciler, so a call that is cut waits for a person."""
    return await send(order, "ship")


@tool(**WORKFLOW)
async def look_up(ctx: Context, order: int):
    await traps.hold_async("look", order)
    await asyncio.sleep(random.uniform(0, 0.2))
    return {"attempt": ctx.attempt}


async def _find_step(ctx: Context, order: int, what: str):
    return find(ctx, order)


def _step(ctx, name, order, what=None):
    return ctx.step(name, send, order, what or name, **RECONCILED | {"reconcile": _find_step})


def _pay(ctx, order, what):
    return ctx.call(what, pay, {"order": order, "what": what})


async def _wait(ctx, order, signal):
    """The note tells the customer that all before it is in the journal."""

    async def note():
        books.write(order, Line("note", "waiting"))

    await ctx.step("note", note, replay="safe")
    await ctx.wait_for(signal)


@tool(**WORKFLOW)
async def fulfil(ctx: Context, order: int, change: str | None = None):
    """An order with a `change` waits for a deploy, and is the one that a broken release changes in that way."""
    await _pay(ctx, order, "charge")
    if BROKEN and change in (None, "name"):
        misspelt()  # noqa: F821
    has_gift = RELEASE == 2 and await ctx.patched("gift")
    if has_gift:
        await _step(ctx, "gift", order)
    if BROKEN and change == "sleep":
        await ctx.sleep("mail", 0.1)
    else:
        await _step(ctx, "mail", order, "reworded" if BROKEN and change == "wording" else "mail")
    await ctx.sleep("packing", 0.1 * RELEASE)
    if change:
        await _wait(ctx, order, "deployed")
    await ctx.step("ship", ship, order)
    return {"gift": has_gift}


async def _renew(ctx: Context, order: int):
    await _pay(ctx, order, "charge")
    await _wait(ctx, order, "deployed")


async def _renew_renamed(ctx: Context, number: int):
    await _renew(ctx, number)


renew = tool(name="renew", **WORKFLOW)(_renew_renamed if BROKEN else _renew)


@tool(**WORKFLOW)
async def offer(ctx: Context, order: int):
    """A reply races a timer. The tool is entered again when both have ended, and must see the same winner."""
    reply, timer = asyncio.ensure_future(ctx.wait_for("reply")), asyncio.ensure_future(ctx.sleep("patience", 0.2))
    first, _ = await asyncio.wait([reply, timer], return_when=asyncio.FIRST_COMPLETED)
    await _step(ctx, winner := "accept" if reply in first else "lapse", order)
    await asyncio.gather(reply, timer)
    await ctx.sleep("filing", 0.05)
    return winner


@tool(**WORKFLOW)
async def take_tips(ctx: Context, order: int):
    for number in range(2):
        await _step(ctx, f"bank {number}", order, await ctx.wait_for("tip"))
    await traps.hold_async("end", order)


@tool(**WORKFLOW)
async def empty_jar(ctx: Context, order: int):
    """The session's next run, which takes the signals that are left."""
    with suppress(SignalTimeout):
        for number in itertools.count():
            await _step(ctx, f"bank {number}", order, await ctx.wait_for("tip", timeout=0.01))


@tool(**WORKFLOW)
async def fly(ctx: Context, order: int, fate: str):
    await _pay(ctx, order, "flight")
    if fate == "fails":
        raise ToolError("The flight is overbooked.")
    if fate != "ends":
        await _wait(ctx, order, "boarding")


@tool(**WORKFLOW)
async def give_up_on_flight(ctx: Context, order: int):
    flight = asyncio.ensure_future(ctx.call("fly", fly, {"order": order, "fate": "waits"}))
    await ctx.wait_for("go on")
    flight.cancel()


@tool(**WORKFLOW)
async def trip(ctx: Context, order: int, fate: str, sold_out: bool):
    """Three payments, of which a child makes the second. That child ends, fails, waits or is dropped."""
    await _pay(ctx, order, "hotel")
    if fate == "is dropped":
        await ctx.call("flight", give_up_on_flight, {"order": order})
    else:
        flight = asyncio.ensure_future(ctx.call("flight", fly, {"order": order, "fate": fate}))
        with suppress(RunFailed):
            await (ctx.wait_for("go on") if fate == "waits" else flight)
    await _pay(ctx, order, "insurance")
    if sold_out:
        raise ToolError("The trip is sold out.")


@tool(**WORKFLOW)
async def subscribe(ctx: Context, order: int, plan: str | None = None, month: int = 1):
    """It asks for a plan, pays for three months in a pass each, and starts a run that outlives it."""
    plan = plan or await ctx.ask("plan", "Which plan?")
    await _pay(ctx, order, f"{plan}-{month}")
    if month < 3:
        await ctx.restart({"order": order, "plan": plan, "month": month + 1})
    return await ctx.start("bonus", pay, {"order": order, "what": "bonus"})


clerk = Agent("clerk", "openai-chat:scripted", tools=[look_up, pay, ship], retry=PATIENT, timeout=30, stall_timeout=3)
wrapped = pydantic_ai.Agent("openai-chat:scripted", tools=[ship.function])
harness = PydanticAI("harness", wrapped, tools=[look_up, pay], retry=PATIENT, timeout=TIMEOUT)
app = App(
    [clerk, harness],
    [pay, pay_once, wire, look_up, fulfil, renew, offer, take_tips, empty_jar, trip, fly, give_up_on_flight, subscribe],
    tenant_limits={"*": Limit(concurrency=40)},
)
dials = host.install()
