"""An attempt's context variables and threads do not outlive it, and a shortage before it starts costs nothing."""

import asyncio
import contextvars
import decimal
import errno
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

import pytest

from perdure import Agent, Context, Done, Hooks, NotDone, Retry, tool
from perdure.consumers.execution import shortage
from perdure.consumers.execution.containment import tags
from perdure.consumers.execution.containment.threads import Threads
from perdure.consumers.worker.capacity import Capacity
from perdure.testing import Reply, fake_model
from support import eventually, ledger

tenant = contextvars.ContextVar("tenant", default="nobody")


def seen():
    return [tenant.get(), decimal.getcontext().prec]


def change(name="acme", precision=3):
    tenant.set(name)
    decimal.getcontext().prec = precision


@asynccontextmanager
async def lifespan():
    change("lifespan", 20)
    yield


def test_every_attempt_of_a_chain_starts_from_the_lifespans_context(memory):
    views = []

    async def look(*_):
        views.append(seen())
        change()

    async def on_the_loop():
        await look()

    def on_a_thread():
        views.append(seen())
        change()

    async def in_asyncios_pool():
        views.append(seen())
        assert await asyncio.get_running_loop().run_in_executor(None, tenant.get) == "nobody"
        await asyncio.get_running_loop().run_in_executor(None, change)

    tools = [on_the_loop, on_a_thread, in_asyncios_pool]
    model = fake_model([*(Reply(calls=[(each.__name__, {})]) for each in tools * 2), "ok"])
    agent = Agent("a", model, tools=tools, hooks=Hooks(before_model=look, before_tool=look))
    memory.serve(agents=[agent], lifespan=lifespan)
    assert memory.client.submit("a", "go").result(30) == "ok"
    assert views == [["lifespan", 20]] * (7 + 6 + 6)


def test_steps_inherit_from_their_tool_and_leak_nothing_back(memory):
    def step():
        before = seen()
        change("step", 9)
        return before

    async def async_step():
        return step()

    @tool(replay="safe")
    async def workflow(ctx: Context):
        change()
        return [await ctx.step("a", step), await ctx.step("b", async_step), await ctx.step("c", step), seen()]

    memory.serve(tasks=[workflow])
    assert memory.client.enqueue("workflow").result(30) == [["acme", 3]] * 4


def find():
    ledger.write("checked")
    return Done("found") if ledger.count("paid") else NotDone()


def pay_late():
    ledger.write("entered")
    ledger.pass_gate()
    ledger.write("paid")
    raise OSError("502")


async def pay_late_in_asyncios_pool():
    await asyncio.to_thread(pay_late)


async def pay_late_beside_a_failure():
    async def pay():
        ledger.write("entered")
        await ledger.await_gate("go")
        ledger.write("paid")

    async def fail():
        raise OSError("502")

    await asyncio.gather(pay(), fail())


def pay_late_on_its_own_thread():
    def pay():
        with suppress(OSError):
            pay_late()

    threading.Thread(target=pay).start()
    raise OSError("502")


def pay_late_in_a_shared_pool(ctx: Context):
    ctx.deps.submit(pay_late).result(0.01)


def shared_pool():
    with ThreadPoolExecutor(1) as pool:
        yield pool


LATE = pay_late_beside_a_failure, pay_late_on_its_own_thread, pay_late_in_a_shared_pool


@pytest.mark.parametrize("function", [pay_late, pay_late_in_asyncios_pool, *LATE])
def test_not_done_is_not_believed_while_code_of_the_attempt_runs(site, function):
    site.serve(tasks=[tool(function, name="pay", reconcile=find, settle=0, timeout=0.3)], lifespan=shared_pool)
    run = site.client.enqueue("pay")
    try:
        (check, *_) = eventually(lambda: site.events(run, "not_done"))
    finally:
        ledger.open_gate()
    eventually(lambda: ledger.count("paid"))
    site.skip_time(2)
    assert (run.result(30), check.details["believed"], ledger.count("entered")) == ("found", False, 1)


def test_a_call_is_repeated_once_its_overdue_thread_has_returned_and_could_start_no_process(site):
    @tool(reconcile=find, settle=0, timeout=0.3, retry=Retry(delay=0.001))
    def pay(ctx: Context):
        if ctx.attempt == 1:
            ledger.pass_gate()
            with pytest.raises(RuntimeError, match="attempt is over"):
                subprocess.run(["true"])
            ledger.write("refused")
        return ctx.attempt

    site.serve(tasks=[pay])
    run = site.client.enqueue("pay")
    eventually(lambda: site.events(run, "not_done"))
    ledger.open_gate()
    eventually(lambda: ledger.count("refused"))
    assert run.result(30) == 2


def test_the_idle_threads_of_pools_and_clients_do_not_hold_up_a_reconciler(memory):
    @tool(reconcile=find, settle=0, retry=Retry(delay=0.001))
    def pay(ctx: Context):
        ctx.deps.submit(memory.client.run(ctx.run_id).status).result()
        if ctx.attempt == 1:
            raise OSError("502")

    memory.serve(tasks=[pay], lifespan=shared_pool)
    (run := memory.client.enqueue("pay")).result(30)
    assert [check.details["believed"] for check in memory.events(run, "not_done")] == [True]


@pytest.mark.parametrize(("used", "cached", "free"), [(500, 0, 9), (1000, 0, 0), (1000, 300, 9)])
def test_a_process_near_its_containers_memory_limit_takes_no_more_steps(tmp_path, monkeypatch, used, cached, free):
    (tmp_path / "pod/worker").mkdir(parents=True)
    files = {"own": "0::/pod/worker\n", "pod/worker/memory.max": "max\n", "pod/memory.max": f"{1024 << 20}\n"}
    files["pod/memory.current"] = f"{used << 20}\n"
    files["pod/memory.stat"] = f"anon 1\ninactive_file {cached << 20}\nactive_file 0\n"
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(shortage, "_OWN_CGROUP", tmp_path / "own")
    monkeypatch.setattr(shortage, "_CGROUPS", tmp_path)
    monkeypatch.setattr(shortage, "_limited_cgroup", shortage._limited_cgroup.__wrapped__)
    assert Capacity(10).free(running=1) == free
    assert Capacity(10).free(running=0) > 0


def test_where_processes_cannot_be_traced_not_done_is_not_trusted(both, monkeypatch):
    @tool(reconcile=find, settle=0, retry=Retry(delay=0.001))
    def pay(ctx: Context, spawns: bool):
        if spawns:
            subprocess.run(["true"])
        if ctx.attempt == 1:
            raise OSError("502")

    monkeypatch.setattr(tags, "supported", lambda: False)
    both.serve(tasks=[pay])
    assert both.client.enqueue("pay", {"spawns": False}).result(30) is None
    (step,) = both.reaches(both.client.enqueue("pay", {"spawns": True}), "uncertain").steps
    assert "502" in step.error and "a NotDone is not trusted" in step.error


def test_a_call_that_is_queued_when_its_attempt_fails_never_starts(memory):
    async def pay():
        loop = asyncio.get_running_loop()
        for _ in range(50):
            loop.run_in_executor(None, ledger.pass_gate)
        loop.run_in_executor(None, ledger.write, "paid")
        raise OSError("502")

    async def flush():
        await asyncio.gather(*(asyncio.to_thread(int) for _ in range(50)))

    memory.serve(tasks=[pay, flush])
    memory.reaches(memory.client.enqueue("pay"), "uncertain")
    ledger.open_gate()
    memory.client.enqueue("flush").result(30)
    assert ledger.count("paid") == 0


def test_with_no_thread_a_tool_is_refused_for_good_and_a_hook_waits():
    async def main():
        threads, made = Threads(4, "test"), []
        usual = threading.stack_size(1 << 62)  # no system can start such a thread
        try:
            with pytest.raises(shortage.Shortage):
                threads.start(lambda: made.append("tool"))
            threads.submit(made.append, "cancelled hook").cancel()
            waiting = threads.submit(made.append, "hook")
        finally:
            threading.stack_size(usual)
        await asyncio.wrap_future(waiting)
        threads.shutdown()
        return made

    assert asyncio.run(main()) == ["hook"]


@pytest.mark.parametrize("error", [OSError(errno.EMFILE, "Too many open files"), MemoryError()])
def test_a_shortage_before_the_function_starts_costs_no_retry_and_is_not_uncertain(memory, monkeypatch, error):
    from perdure.consumers.definitions.target import Target

    errors, values = [error], Target.values

    def short_once(*arguments):
        if errors:
            raise errors.pop()
        return values(*arguments)

    monkeypatch.setattr(Target, "values", short_once)
    memory.serve(tasks=[tool(lambda: ledger.write("paid"), name="pay", retry=Retry(1))])
    run = memory.client.enqueue("pay")
    run.result(30)
    assert ([entry.details["cause"] for entry in memory.events(run, "aborted")], ledger.count()) == (["unstarted"], 1)


def test_a_model_request_with_no_socket_costs_no_retry(memory):
    errors = [OSError(errno.EMFILE, "Too many open files")]

    def respond(request):
        if errors:
            raise ConnectionError("all attempts failed") from errors.pop()
        return "ok"

    memory.serve(agents=[Agent("a", fake_model(respond), retry=Retry(1))])
    assert memory.client.submit("a", "go").result(30) == "ok"
