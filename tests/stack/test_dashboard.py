"""The dashboard, in headless Chromium."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from perdure.ops.server import tokens
from support import eventually, ledger
from support.browser import browser_page, visit

MARKUP = '<img src=x onerror="window.hit=1"><script>window.hit=1</script><b id="hit">bold</b>'


@pytest.fixture
def page():
    # With no Content-Security-Policy to fall back on, markup that got through would run.
    with browser_page(bypass_csp=True) as page:
        yield page
        assert page.faults == []


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def test_from_a_crash_loop_to_a_finished_run(site):
    secret = tokens.add(Path("tokens.toml"), "night-shift", "operate", None, [])
    site.start("worker", "apps.desk:app")
    api = site.api("--tokens", "tokens.toml")
    api.headers["Authorization"] = f"Bearer {secret}"
    assert api.metrics()["parked_steps"] == 0
    with browser_page() as page:
        page.goto(api.url)
        page.get_by_label("Token").fill("wrong")
        press(page, "Sign in")
        expect(page.get_by_role("alert")).to_contain_text("not known here")
        page.get_by_label("Token").fill(secret)
        press(page, "Sign in")
        expect(page.get_by_text("Nothing is stuck")).to_be_visible()
        page.get_by_label("Your name").fill("ann")

        run = api.submit(agent="crasher", prompt="Go on")
        eventually(lambda: api.metrics()["parked_steps"] == 1)
        expect(page.get_by_text("1 step parked: crash crashes its process")).to_be_visible()
        expect(page.locator(".legend")).to_contain_text(["done", "parked 1"])

        page.get_by_role("link", name="Review").click()
        expect(page.locator(".item pre")).to_contain_text(["its process died (SIGSEGV)", "{}", "about to crash"])
        page.get_by_role("link", name=run["id"]).click()
        step = page.locator(".step[open]")
        expect(step.locator("summary")).to_contain_text("5 attempts")
        expect(step.get_by_text("its process died (SIGSEGV)")).to_have_count(5)

        ledger.open_gate("fixed")
        press(page, "Requeue")
        expect(page.locator("h1 .badge")).to_have_text("done")
        expect(page.locator(".card pre").first).to_have_text("all well")
        assert (api.metrics()["parked_steps"], site.client.run(run["id"]).result(0)) == (0, "all well")

        page.get_by_role("link", name="Action log").click()
        expect(page.locator("tbody tr")).to_have_text(re.compile(f"Requeued{run['id']}annnight-shift"))
        assert (page.faults, [url for url in page.requested if not url.startswith(api.url) or secret in url]) == (
            [],
            [],
        )


def test_stored_markup_is_shown_as_text_on_every_page(site, page):
    site.start("worker", "apps.desk:app")
    api, marked = site.api(), {"principal": MARKUP, "metadata": {MARKUP: MARKUP}}
    chat = site.client.submit("parrot", MARKUP, session=MARKUP, **marked)
    parked, uncertain = (site.client.enqueue(task, {"label": MARKUP}, **marked) for task in ("flaky", "doubtful"))
    asking, cancelled = site.client.enqueue("wire", {"cents": 1}, **marked), site.client.enqueue("listen")
    cancelled.signal(MARKUP, MARKUP)
    cancelled.cancel(by=MARKUP, reason=MARKUP)
    for run, status in ((chat, "done"), (parked, "parked"), (uncertain, "uncertain"), (asking, "waiting")):
        site.reaches(run, status)

    runs = [f"runs/{run.id}" for run in (chat, parked, uncertain, asking, cancelled)]
    tabs = [f"attention?tab={tab}" for tab in ("parked", "uncertain", "approvals", "parked&group=exhausted+task:flaky")]
    for address in ("", "runs", "actions", *tabs, *runs):
        visit(page, api, address)
        assert "<img src=x" in page.locator("main").text_content(), address
        assert (page.locator("main img, main script, #hit").count(), page.evaluate("window.hit")) == (0, None)
    visit(page, api, f"runs/{chat.id}")
    page.get_by_text("echo", exact=True).last.click()
    expect(page.locator(".step[open] .value.good pre")).to_have_text(MARKUP)
    expect(page.locator(".card", has_text="Documents")).to_contain_text("notes, revision 1")
    expect(page.locator(".facts")).to_contain_text(f"${chat.usage().cost:.4f} for 2 requests")


def test_the_inbox_settles_each_kind(site, page):
    site.start("worker", "apps.desk:app")
    api, cents = site.api(), 2**60 + 1
    flaky = [site.client.enqueue("flaky") for _ in range(3)]
    doubtful, wire = (
        site.client.enqueue("doubtful", {"label": "\u202egnirts"}),
        site.client.enqueue("wire", {"cents": cents}),
    )
    visit(page, api, "attention")
    expect(page.locator("#nav .count")).to_have_text("5")
    expect(page.locator(".item h2")).to_contain_text(
        ["flaky has spent its retries", "Did doubtful take effect?", "May wire go ahead?"]
    )
    expect(page.locator("main")).to_contain_text("\\u202egnirts")
    dialog = page.get_by_role("dialog")

    press(page, "Discard all 3")
    press(dialog, "Back")
    ledger.open_gate("fixed")
    press(page, "Requeue all 3")

    press(page, "It happened")
    dialog.get_by_label("Result").fill('{"receipt": 12}')
    press(dialog, "Confirm")

    press(page, "Approve")
    expect(dialog).to_contain_text(str(cents))
    dialog.get_by_label("Reason").fill("checked")
    press(dialog, "Approve")

    expect(page.get_by_text("Nothing needs a person.")).to_be_visible()
    assert [run.result(40) for run in (*flaky, doubtful, wire)] == ["fixed"] * 3 + [{"receipt": 12}, f"sent {cents}"]
    assert [(a.action, a.reason) for a in site.admin.actions()] == [
        ("approve", "checked"),
        ("resolve_done", None),
        ("requeue", None),
    ]


def test_runs_are_filtered_and_paged_and_queues_paused(site, page):
    site.worker("--name", "box", app="desk")
    api = site.api()
    family, listening = site.client.enqueue("family"), site.client.enqueue("listen", session="s")
    site.client.submit_many("nobody", [{}] * 60, batch="b", queue="unserved")
    family.result(40)

    visit(page, api)
    expect(page.get_by_text("No worker serves queue unserved")).to_be_visible()
    page.get_by_role("link", name="Runs", exact=True).click()
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    expect(rows).to_have_count(13)
    page.get_by_label("Status").select_option("done")
    expect(rows).to_have_count(2)
    page.get_by_label("Agent or task").fill("family")
    press(page, "Filter")
    expect(rows).to_have_count(1)
    page.get_by_role("link", name=family.id).click()
    expect(page.locator(".step summary strong")).to_have_text(["family", "inside"])
    page.locator(".step summary").first.click()
    page.locator(".story a").click()
    expect(page.locator("h1")).to_have_text("notedone")

    visit(page, api, f"runs/{listening.id}")
    expect(page.locator(".finding")).to_contain_text("the signal 'go'")
    press(page, "Cancel run")
    press(page.get_by_role("dialog"), "Cancel run")
    expect(page.locator("h1 .badge")).to_have_text("cancelled")

    page.get_by_role("link", name="Workers").click()
    expect(rows).to_contain_text(["box-"])
    page.get_by_role("link", name="Queues").click()
    press(rows.filter(has_text="default"), "Pause")
    expect(rows.first).to_contain_text("paused")
    held = site.client.enqueue("note")
    assert "is paused" in held.info().waits_for
    press(page, "Resume")
    held.result(40)

    site.server.kill()
    expect(page.get_by_role("alert")).to_contain_text("Redis does not answer")
    site.server.start()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_confined_reader_sees_its_own_runs_and_no_buttons(site, page):
    secret = tokens.add(Path("tokens.toml"), "ann", "read", "ann", [])
    site.start("worker", "apps.desk:app")
    api = site.api("--tokens", "tokens.toml")
    own, other = (site.client.enqueue("flaky", principal=name) for name in ("ann", "bob"))
    site.reaches(own, "parked"), site.reaches(other, "parked")
    page.goto(api.url)
    page.get_by_label("Token").fill(secret)
    press(page, "Sign in")
    expect(page.locator("tbody a")).to_have_text([own.id])
    expect(page.locator("#nav a")).to_have_text(["Needs attention", "Runs"])
    expect(page.locator("main button")).to_have_count(0)
    page.goto(f"{api.url}/#/runs/{other.id}")
    expect(page.get_by_role("alert")).to_contain_text("There is no run")


def test_a_harness_shows_its_requests_calls_and_files(site, page):
    site.worker(app="wrapped")
    run = site.client.submit("wrapped", "Go.")
    run.signal("go")
    run.result(30)
    visit(page, site.api(), f"runs/{run.id}")
    request = "Model request"
    expect(page.locator("summary .what strong")).to_have_text(
        [
            "wrapped",
            request,
            re.compile("stamp|bash"),
            re.compile("stamp|bash"),
            request,
            "wait",
            request,
            "read",
            request,
        ]
    )
    page.locator("[data-key='1.r1c2'] summary").click()
    expect(page.locator("[data-key='1.r1c2']")).to_contain_text(re.compile("Changed 1 file: log.*echo line", re.DOTALL))
