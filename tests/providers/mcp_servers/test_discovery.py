"""Listing tools, and servers that are down when a worker starts."""

import os
import signal
import subprocess
import sys

import pytest
from providers.mcp_servers.mock import Mock, listed
from providers.mcp_servers.shops import Shop, clerk, obedient, pay, results, serve, submit

from perdure import App, InvalidInput, MCPServer, Status, tool
from perdure.consumers.mcp import listing
from support import eventually, ledger
from support.server import die_with_parent

APP = "providers.mcp_servers.fleet:app"


def offered(model):
    return [each["function"]["name"] for each in model.requests[-1].body["tools"]]


def worker(site, shop, *flags):
    return site.start("worker", APP, "--unknown-grace", 0, *flags, SHOP_URL=shop.url).wait_for_log("is ready")


def waits_for_server(run):
    eventually(lambda: "the MCP server shop" in (run.info().waits_for or ""))


def test_pages_are_read_to_the_end(site):
    mock = Mock(site)
    mock.page = {
        None: {"tools": listed("a", "b"), "nextCursor": "2"},
        "2": {"tools": [], "nextCursor": "3"},
        "3": {"tools": listed("b", "c"), "nextCursor": ""},
        "": {"tools": listed("d")},
    }.get
    model = serve(site, mock.declared())
    results(submit(site))
    assert offered(model) == ["shop_a", "shop_b", "shop_c", "shop_d"]


def test_an_empty_cursor_that_leads_back_to_the_start_is_the_end(site):
    mock = Mock(site)
    mock.page = lambda cursor: {"tools": listed("b"), "nextCursor": ""} if cursor else first
    first = {"tools": listed("a"), "nextCursor": "2"}
    model = serve(site, mock.declared())
    results(submit(site))
    assert offered(model) == ["shop_a", "shop_b"]


@pytest.mark.parametrize(("after", "why"), [(lambda _: "x", "same cursor twice"), (lambda at: f"{at}x", "5 pages")])
def test_a_list_without_end_is_reported_and_no_part_of_it_is_offered(site, monkeypatch, after, why):
    monkeypatch.setattr(listing, "MOST_PAGES", 5)
    mock = Mock(site)
    mock.page = lambda cursor: {"tools": listed("pay"), "nextCursor": after(cursor)}
    model = serve(site, mock.declared())
    waits_for_server(submit(site))
    eventually(lambda: why in str(site.admin.doctor().warnings))
    assert not model.requests


def test_tools_are_in_the_declared_order_whichever_server_answers_first(site):
    late, early = Shop(site, "typescript sessions"), Mock(site)
    model = serve(site, late.declared(), early.declared("early"))
    waits_for_server(run := submit(site))
    late.start()
    results(run)
    assert offered(model) == ["shop_pay", "shop_report", "early_pay"]


def test_a_name_that_is_taken_is_refused(site):
    @tool
    def shop_pay() -> None: ...

    with pytest.raises(InvalidInput, match="two tools named shop_pay"):
        serve(site, Mock(site).declared(), shop_pay)


def test_a_server_that_is_down_delays_only_its_agents_and_they_never_park(site):
    site.model(obedient)
    shop = Shop(site, "typescript sessions")
    started = worker(site, shop, "--processes", 2)
    waits_for_server(run := submit(site, [pay("a")]))
    assert results(submit(site, agent="greeter")) == []
    assert "the agent clerk waits" in started.err
    eventually(lambda: "MCP server shop: ConnectError" in str(site.admin.doctor().warnings))
    shop.start()
    assert results(run) == ["paid a"]

    shop.kill()
    for child in started.children():
        child.send_signal(signal.SIGKILL)
    run = submit(site, [pay("b")])
    eventually(lambda: "cannot be reached" in str(run.info()), "new processes to use the tools that were listed")
    shop.start()
    assert results(run) == ["paid b"]
    assert ledger.order() == ["a", "b"]


def test_a_queued_call_waits_for_a_worker_that_was_restarted_during_the_outage(site):
    site.model(obedient)
    shop = Shop(site, "typescript stateless").start()
    first = worker(site, shop, "--processes", 1)
    results(submit(site))
    shop.kill()
    run = submit(site, [pay("a")])
    eventually(lambda: "cannot be reached" in str(run.info()))
    first.signal(signal.SIGTERM)
    first.wait()
    worker(site, shop, "--processes", 1)
    waits_for_server(run)
    diagnosis = site.admin.doctor(App([clerk(shop.declared())]))
    assert not diagnosis.problems and "clerk was not checked" in str(diagnosis.warnings)
    shop.start()
    assert results(run) == ["paid a"]
    assert ledger.count() == 1


def test_a_server_that_never_answers_holds_up_no_other_agent(site):
    site.model(obedient)
    mock = Mock(site)
    mock.page = lambda cursor: ledger.pass_gate() or {"tools": listed("pay")}
    site.stack.callback(ledger.open_gate)
    worker(site, mock, "--processes", 1)
    waits_for_server(run := submit(site, [pay("a")]))
    assert results(submit(site, agent="greeter")) == []
    ledger.open_gate()
    assert results(run) == ["paid a"]


def test_a_burst_worker_ends_and_leaves_the_runs_that_wait(site):
    site.model(obedient)
    waiting, served = submit(site, [pay("a")]), submit(site, agent="greeter")
    shop = Shop(site, "typescript sessions")
    site.cli("worker", APP, "--burst", "--processes", 1, SHOP_URL=shop.url)
    assert results(served) == []
    # It waits between its looks for the server, and the last heartbeat may have queued it for the next.
    assert waiting.info().status in (Status.QUEUED, Status.WAITING)
    worker(site, shop.start())
    assert results(waiting) == ["paid a"]


def test_a_worker_refuses_an_app_that_names_a_tool_that_its_server_lacks(site):
    site.model(obedient)
    mock = Mock(site)
    mock.page = lambda cursor: {"tools": listed("refund")}
    refused = site.start("worker", APP, "--burst", SHOP_URL=mock.url).wait()
    assert refused.code and "has no tool 'pay'. It has: refund" in refused.err


def test_a_stock_rq_worker_lists_the_tools_for_its_job(site):
    site.model(obedient)
    mock = Mock(site)
    run = submit(site, [pay("a")])
    program = "import pydantic_ai.models.openai, mcp, rq.cli; rq.cli.main()"  # or each job's process would import them
    flags = ["-S", "json", "-u", site.url, "-w", "support.stock.PromptWorker", "--burst"]
    command = [sys.executable, "-c", program, "worker", "perdure.default", *flags]
    env = {**os.environ, "PERDURE_APP": APP, "SHOP_URL": mock.url}
    subprocess.run(command, env=env, check=True, preexec_fn=die_with_parent, timeout=120)
    assert results(run) == ["paid a"]


def test_doctor_enters_the_lifespan_only_for_headers_that_read_deps(site):
    mock, tokens = Mock(site), ["from deps"]

    def lifespan():
        yield tokens.pop()

    def warnings(headers):
        return str(site.admin.doctor(App([clerk(mock.declared(headers=headers))], lifespan=lifespan)).warnings)

    assert "clerk" not in warnings(lambda ctx: {"Authorization": "fixed"})
    assert "clerk" not in warnings(lambda ctx: {"Authorization": ctx.deps})
    assert "lifespan failed: IndexError" in warnings(lambda ctx: {"Authorization": ctx.deps})
    assert [each.headers["authorization"] for each in mock.requests("tools/list")] == ["fixed", "from deps"]


def test_a_process_that_ends_at_once_is_reported_as_such(site):
    app = App([clerk(MCPServer("shop", command=["false"]))])
    assert "its process ended" in str(site.admin.doctor(app).warnings)
