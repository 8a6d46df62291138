"""A run's page: its tree over time."""

import re
from decimal import Decimal

from playwright.sync_api import expect

from support import eventually, ledger
from support.browser import visit
from support.dashboard import act, poll, press

TOP = ".waterfall > .row"


def lines(page, rows=TOP):
    """Each row as its name and its status."""
    return page.locator(rows).evaluate_all(
        """rows => rows.map(row => [...row.firstChild.querySelectorAll('strong, .badge')])
            .map(parts => parts.map(part => part.textContent.trim()).join(' '))"""
    )


def dollars(cells):
    return [Decimal(text.removeprefix("$")) for text in cells.all_text_contents() if text]


def test_a_tree_has_its_attempts_and_waits_and_its_costs_add_up(site, api, page):
    run = site.client.enqueue("survey", {"size": 130})
    run.result(60)
    visit(page, api, f"runs/{run.id}")
    assert lines(page) == [
        *("Input", "survey done", "shaky done", "lead done", "3 runs of parrot done"),
        *("130 runs of item 4 failures", "report done", "Ended done", "Total"),
    ]
    # A child's own subagent is open too.
    assert lines(page, f"{TOP}.child > .child") == ["parrot done"]
    *parts, total = dollars(page.locator(f"{TOP} > .line > .cost, {TOP} > .cost"))
    assert (len(parts), sum(parts), float(total)) == (2, total, run.usage().cost)
    lead, *inside = dollars(page.locator(f"{TOP}.child > .line > .cost, {TOP}.child > .row > .line > .cost"))
    assert (len(inside), sum(inside)) == (3, lead)

    shaky = page.locator(f"{TOP}.step", has_text="shaky")
    assert shaky.locator(".bars i").evaluate_all("bars => bars.map(bar => bar.className)") == ["wait", "bad", "good"]
    starts = page.locator(f"{TOP} > .line .bars i:first-child").evaluate_all("bars => bars.map(b => b.offsetLeft)")
    assert starts == sorted(starts) and starts[0] < starts[-1]
    shaky.locator("button").click()
    expect(shaky.locator("li")).to_contain_text([re.compile("Attempt 1.*not yet"), re.compile("Attempt 2.*done")])

    items = page.locator(".children", has_text="130 runs")
    items.locator("button.line").click()
    names = items.locator("> .child > .line strong")
    expect(names).to_have_text([f"item #{number}" for number in range(25)])
    press(items, "Last")
    expect(names).to_have_text([f"item #{number}" for number in range(125, 130)])
    items.get_by_label("Only failures").check()
    expect(names).to_have_text(["item #7", "item #47", "item #87", "item #127"])
    names.last.click()
    expect(items.locator(".finding")).to_contain_text("item 127 is bad")


def test_a_retry_comes_after_the_failure_and_no_step_is_wrongly_cancelled(site, api, page):
    failing = site.client.enqueue("fail")
    site.reaches(failing, "failed")
    visit(page, api, f"runs/{failing.id}")
    act(page, "Retry")
    expect(page.locator(".moment", has_text="Ended")).to_have_count(2)
    poll(page)
    assert lines(page) == ["Input", "fail failed", "Ended failed", "Requeued", "fail failed", "Ended failed"]
    expect(page.locator(".story").last).to_contain_text(re.compile("Attempt 2.*Traceback.*out of paper", re.DOTALL))

    # Its steps are deleted as it ends, so only the journal tells what became of each.
    run = site.client.enqueue("forgiving")
    site.reaches(run, "waiting")
    run.cancel()
    site.reaches(run, "cancelled")
    visit(page, api, f"runs/{run.id}")
    assert lines(page) == ["Input", "forgiving cancelled", "bad failed", "good done", "Told to stop", "Ended cancelled"]

    discarded = site.reaches(site.client.enqueue("flaky"), "parked")
    site.admin.discard_parked([discarded.id])
    visit(page, api, f"runs/{discarded.id}")
    assert lines(page) == ["Input", "flaky failed", "Discarded", "Ended failed"]


def test_live_output_follows_its_end_until_it_is_scrolled_or_selected(site, api, page):
    run = site.client.enqueue("slow")
    visit(page, api, f"runs/{run.id}")
    box = page.locator(".value", has_text="Output").locator("pre")
    expect(box).to_contain_text("line 61")

    def grows():
        lines = box.text_content().count("\n")
        expect(box).to_contain_text(f"line {lines + 3}\n")

    grows()
    assert box.evaluate("box => box.scrollTop > 0 && box.scrollHeight - box.scrollTop - box.clientHeight < 2")
    box.focus()
    box.evaluate(
        "box => { box.scrollTop = 40; getSelection().setBaseAndExtent(box.firstChild, 21, box.firstChild, 27) }"
    )
    grows()
    # The step ends after the page has seen it running, and before it asks for more output.
    held = []
    page.route("**/events?*", lambda route: held.append(route), times=1)
    eventually(lambda: page.wait_for_timeout(20) or held)
    ledger.open_gate("finish")
    run.result(40)
    held[0].continue_()
    expect(page.locator("h1 .badge")).to_have_text("done")
    expect(box).to_be_focused()
    assert box.evaluate("box => [box.scrollTop, String(getSelection())]") == [40, "line 3"]
    said = box.text_content().splitlines()
    assert said == [f"line {number}" for number in range(len(said))]


def test_a_harness_shows_its_requests_calls_and_files(site, api, page):
    run = site.client.submit("coder", "Go.")
    run.result(40)
    visit(page, api, f"runs/{run.id}")
    assert lines(page, f"{TOP}.step") == ["coder done", "Model request done", "bash done", "Model request done"]
    (call := page.locator(".step").nth(2)).locator("button").click()
    expect(call).to_contain_text(re.compile("Changed 1 file: notes.txt.*echo", re.DOTALL))


def test_a_long_run_shows_its_ends_and_its_failure_and_folds_the_rest(site, api, page):
    run = site.client.enqueue("long", {"size": 500})
    run.result(60)
    visit(page, api, f"runs/{run.id}")
    folds = page.get_by_role("button", name="more rows")
    expect(folds).to_have_text(["212 more rows: show the first", "210 more rows: show the first"])
    shown = lines(page)
    assert (shown[1], shown[41], shown[-2:]) == ("long done", "step 250 failed", ["step 499 done", "Ended done"])
    folds.first.click()
    expect(folds.first).to_contain_text("112 more rows")
    expect(page.locator("button.line", has_text="step 38")).to_be_focused()
    for _ in range(5):
        folds.first.click()
    assert (folds.count(), len(lines(page))) == (0, 503)


def test_a_task_that_restarts_is_followed_from_pass_to_pass(site, api, page):
    run = site.client.enqueue("looping")
    visit(page, api, f"runs/{run.id}")
    page.may_refuse = ["404"]  # a child that has just been deleted
    for number in range(1, 4):
        expect(page.locator(".finding")).to_contain_text(f"Again after {number}?")
        site.client.answer(site.client.questions()[0].id, "yes")
        eventually(site.client.questions)
        poll(page)
    expect(page.get_by_text("What it did before its pass 3 is deleted.")).to_be_visible()
    expect(page.locator(f"{TOP}.step > .line", has_text="looping").last).to_contain_text('{"number":4}')
    expect(page.get_by_role("alert")).to_be_hidden()
