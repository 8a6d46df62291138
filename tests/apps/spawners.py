"""Tools that pay from another process or thread, once the gate 'pay' is open."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor

from perdure import App, Context, Done, NotDone, Retry, ToolError, tool
from support import eventually, ledger

QUICK = Retry(3, delay=0.01)


def script(key):
    """If only its current command is killed, it goes straight on to pay."""
    folder = os.environ[ledger.FOLDER_VARIABLE]

    def write(what):
        return f"""echo '{{"what": "{what}", "key": "{key}", "pid": '$$'}}' >> {folder}/ledger"""

    wait = f"for i in $(seq 1200); do [ -e {folder}/gate-pay ] && break; sleep 0.1 || break; done"
    return f"{write('waiting')}; {wait}; {write('paid')}"


def pay_in_python(key):
    ledger.write("waiting", key=key)
    ledger.pass_gate("pay")
    ledger.write("paid", key=key)


def of(what, key):
    return [entry for entry in ledger.entries(what) if entry["key"] == key]


def start(how, key):
    if how == "plain":
        subprocess.Popen(["sh", "-c", script(key)])
    elif how == "session":
        subprocess.Popen(["sh", "-c", script(key)], start_new_session=True)
    elif how == "daemon":
        subprocess.run(["sh", "-c", 'env -i setsid sh -c "$0" &', script(key)], env={})
    elif how == "system":
        os.system(f"sh -c {subprocess.list2cmdline([script(key)]).replace('$', chr(92) + '$')} &")
    elif how == "posix_spawn":
        os.posix_spawn("/bin/sh", ["sh", "-c", script(key)], {}, setpgroup=0)
    elif how == "thread":
        thread = threading.Thread(target=start, args=("daemon", key))
        thread.start()
        thread.join()
    else:
        multiprocessing.get_context(how).Process(target=pay_in_python, args=(key,)).start()


def find(ctx: Context):
    return Done("found") if of("paid", ctx.idempotency_key) else NotDone()


def _pay(ctx: Context, how: str = "daemon", then: str = "wait"):
    key = ctx.idempotency_key
    if of("entered", key):
        ledger.write("paid", key=key)
        return "again"
    ledger.write("entered", key=key)
    if how != "nothing":
        start(how, key)
        eventually(lambda: of("waiting", key))
    if then == "raise":
        raise OSError("502")
    if then == "stay":
        ledger.pass_gate("pay")
    if then == "wait":
        eventually(lambda: of("paid", key), timeout=120)
    return "first"


pay = tool(_pay, name="pay", reconcile=find, settle=1, retry=QUICK)


@tool(reconcile=find, settle=0, retry=QUICK)
def impatient(ctx: Context):
    if ctx.attempt > 1:
        return _pay(ctx)
    ledger.write("entered", key=ctx.idempotency_key)
    subprocess.run(["sh", "-c", 'sh -c "$0"; true', script(ctx.idempotency_key)], timeout=1)


@tool(reconcile=find, settle=0, retry=QUICK, timeout=2)
def overdue(ctx: Context):
    if ctx.attempt > 1:
        return _pay(ctx)
    ledger.write("entered", key=ctx.idempotency_key)
    subprocess.run(["sh", "-c", script(ctx.idempotency_key)])
    return "first"


@tool(reconcile=find, settle=0, retry=QUICK, timeout=1)
async def hang(ctx: Context, how: str):
    return _pay(ctx, how)


@tool(replay="safe")
async def cancellable(ctx: Context):
    await (await asyncio.create_subprocess_exec("sh", "-c", script(ctx.idempotency_key))).wait()


@tool(replay="safe")
def repeatable(ctx: Context, then: str):
    return _pay(ctx, then=then)


@tool(reconcile=find, settle=0, retry=QUICK)
def leave_a_thread(ctx: Context):
    if ctx.attempt > 1:
        return _pay(ctx)
    ledger.write("entered", key=ctx.idempotency_key)
    threading.Thread(target=pay_in_python, args=(ctx.idempotency_key,)).start()
    raise OSError("502")


@tool(replay="safe")
async def workflow(ctx: Context):
    return await ctx.step("pay", _pay, replay="never", reconcile=find, settle=0, retry=QUICK)


@tool(reconcile=find, settle=0, retry=QUICK)
def through_shared_pool(ctx: Context, detached: bool):
    if ctx.attempt > 1:
        return _pay(ctx)
    ledger.write("entered", key=ctx.idempotency_key)
    if detached:
        ctx.deps["pool"].submit(start, "daemon", ctx.idempotency_key).result()
    else:
        ctx.deps["pool"].submit(pay_in_python, ctx.idempotency_key)
    eventually(lambda: of("waiting", ctx.idempotency_key))
    raise OSError("502")


@tool
def use_shared(ctx: Context, fail: bool = False):
    pids = [ctx.deps["helper"].pid, ctx.deps["pool"].submit(os.getpid).result()]
    ledger.write("shared", pids=pids)
    if fail:
        raise ToolError("no")
    return pids


def square(number):
    return number * number


def _pools(method: str):
    context = multiprocessing.get_context(method)
    with context.Pool(1) as pool:
        squares = pool.map(square, [1, 2])
        pool.apply_async(time.sleep, (60,))
    with ProcessPoolExecutor(1, context) as executor:
        return squares + list(executor.map(square, [3]))


def _signals():
    codes = []
    for number in (signal.SIGTERM, signal.SIGINT):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
        child.start()
        if number == signal.SIGINT:
            time.sleep(0.5)  # Python drops a KeyboardInterrupt that comes while it finishes a fork
        os.kill(child.pid, number)
        child.join(20)
        codes.append(child.exitcode)
    if (pid := os.fork()) == 0:
        sys.exit(7 if signal.set_wakeup_fd(-1) == -1 and not signal.pthread_sigmask(signal.SIG_BLOCK, []) else 8)
    return [*codes, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])]


async def signals_on_the_loop():
    return _signals()


def lifespan():
    helper = subprocess.Popen(["sleep", "600"])
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        yield {"helper": helper, "pool": pool}
    helper.kill()


tasks = [pay, impatient, overdue, hang, cancellable, repeatable, leave_a_thread, workflow, signals_on_the_loop]
app = App(tasks=[*tasks, tool(_pools, name="pools"), tool(_signals, name="signals")])
sharing = App(tasks=[pay, use_shared, through_shared_pool], lifespan=lifespan)
