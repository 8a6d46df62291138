"""Servers made with the official SDKs. Every payment is counted in the ledger."""

import json

import pytest
from providers.mcp_servers.shops import CHART, KINDS, ON_HTTP, PATIENT, Shop, pay, results, serve, submit

from perdure import tool
from support import eventually, ledger


@tool
async def pause() -> str:
    ledger.write("paused")
    await ledger.await_gate()
    return "going on"


@pytest.mark.parametrize("kind", KINDS)
def test_keys_and_progress_arrive_and_the_model_sees_all_of_a_result(site, kind):
    model = serve(site, Shop(site, kind).start().declared())
    run = submit(site, [pay("slow", gate="bank"), pay("quick")], [("shop_report", {})])
    assert next(event for event in run.events() if event.type == "output").text == "Asking the bank (1/2)\n"
    eventually(lambda: any(entry.step == "1.2" for entry in site.events(run, "marker")))
    ledger.open_gate("bank")
    assert results(run)[:2] == ["paid slow", "paid quick"]
    keys = sorted((entry["what"], entry["key"]) for entry in ledger.entries())
    assert keys == [("quick", f"{run.id}:1.2"), ("slow", f"{run.id}:1.1")]
    seen = json.dumps(model.requests[-1].body)
    for part in ("Sales are up.", "Mostly umbrellas.", "shop://notes", "shop://sales.csv", "4711"):
        assert part in seen
    assert f"data:image/png;base64,{CHART}" in seen


@pytest.mark.parametrize("kind", ON_HTTP)
def test_a_restart_between_the_calls_of_a_run_costs_no_attempt_and_repeats_nothing(site, kind):
    shop = Shop(site, kind).start()
    serve(site, shop.declared(), pause)
    run = submit(site, [pay("a")], [("pause", {})], [pay("b"), pay("c")])
    eventually(lambda: ledger.count("paused"))
    shop.kill()
    shop.start()
    ledger.open_gate()
    assert results(run) == ["paid a", "going on", "paid b", "paid c"]
    assert sorted(ledger.order()) == ["a", "b", "c", "paused"]
    assert not site.events(run, "aborted")


@pytest.mark.parametrize("kind", KINDS)
def test_a_restart_during_a_call_repeats_it_only_if_it_is_safe(site, kind):
    shop = Shop(site, kind).start()
    servers = [shop.declared(), shop.declared("safe", options={"pay": {"replay": "safe", **PATIENT}})]
    serve(site, *servers)
    careful = submit(site, [pay("once", gate="bank")])
    safe = submit(site, [("safe_pay", {"order": "again", "gate": "bank"})])
    eventually(lambda: ledger.count() == 2)
    shop.kill()
    shop.start()
    (step,) = site.reaches(careful, "uncertain").steps
    ledger.open_gate("bank")
    assert results(safe) == ["paid again"]
    assert [entry["key"] for entry in ledger.entries("again")] == [f"{safe.id}:1.1"] * 2
    site.admin.resolve(step.id, "done", result="checked")
    assert results(careful) == ["checked"]
    assert results(submit(site, [pay("later")])) == ["paid later"]
    assert ledger.count("once") == 1


def test_a_server_may_come_back_with_another_version_of_the_protocol(site):
    shop = Shop(site, "typescript stateless").start()
    serve(site, shop.declared())
    for mode in ("sessions", "stateless"):
        shop.kill()
        shop.command[-1] = mode
        shop.start()
        assert results(submit(site, [pay(mode)])) == [f"paid {mode}"]
    assert ledger.order() == ["sessions", "stateless"]


def test_arguments_go_in_headers_and_a_state_is_sent_back_where_the_server_asks(site):
    serve(site, Shop(site, "python stateless").start().declared(headers=lambda ctx: {"x-user": str(ctx.principal)}))
    run = submit(site, [("shop_ship", {"region": "north"}), ("shop_count", {"to": 3})], principal="ann")
    assert results(run) == ["north", "III"]
    assert ledger.count("shipped") == 1
    (step,) = site.reaches(submit(site, [("shop_count", {"to": 0})]), "uncertain").steps
    assert "after 10 rounds" in step.error


def test_a_call_to_a_server_that_is_down_waits_for_it_and_is_not_uncertain(site):
    shop = Shop(site, "typescript sessions").start()
    serve(site, shop.declared(options={"pay": PATIENT}))
    assert results(submit(site, [pay("a")])) == ["paid a"]
    shop.kill()
    run = submit(site, [pay("b")])
    eventually(lambda: "cannot be reached" in str(run.info()))
    shop.start()
    assert results(run) == ["paid b"]
    assert ledger.order() == ["a", "b"]
