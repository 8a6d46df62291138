"""An action does exactly what was confirmed, and the log says what that was."""

import re

from playwright.sync_api import expect

from support import eventually, ledger
from support.browser import visit
from support.dashboard import act, check_usable, confirm, poll, press


def park(site, name, count):
    runs = [site.client.enqueue(name) for _ in range(count)]
    for run in runs:
        site.reaches(run, "parked")
    return runs


def logged(site):
    return [each.action for each in site.admin.actions()][::-1]


def test_a_discard_covers_the_steps_that_its_dialog_named(site, api, page):
    first = park(site, "flaky", 2)
    visit(page, api, "attention")
    press(page, "Discard all 2")
    dialog = page.get_by_role("dialog")
    expect(dialog.locator("li")).to_contain_text([step.run_id for step in site.admin.parked()])
    later = park(site, "flaky", 25)
    poll(page)
    expect(dialog.locator("h2")).to_have_text("Discard 2 parked steps?")
    confirm(page, "Discard all 2")
    assert [run.status() for run in first + later] == ["failed"] * 2 + ["parked"] * 25

    page.may_refuse = ["409"]
    press(page, "Discard all 25")
    expect(dialog).to_contain_text("and 17 more")
    site.admin.discard_parked([later[0].id])
    park(site, "flaky", 1)
    press(dialog, "Discard all 25")
    expect(dialog.get_by_role("alert")).to_contain_text("Nothing was done")
    assert site.admin.status().parked == 25
    confirm(page, "Back")

    poll(page)
    act(page, "Discard all 25")
    page.get_by_role("link", name="Action log").click()
    expect(page.locator("tbody tr").first).to_contain_text("group exhausted task:flaky")
    page.get_by_role("link", name="All 25 runs").click()
    expect(page.locator("tbody a")).to_have_count(25)
    assert {run.id for run in later[1:]} < set(page.locator("tbody a").all_text_contents())


def test_a_double_click_is_one_action(site, api, page):
    for name in ("depot0", "depot1"):
        park(site, name, 2)
    ledger.open_gate("fixed")
    visit(page, api)
    dialog = page.get_by_role("dialog")

    def double_click(button):
        """Slowly enough for the page to change between the two clicks."""
        button.click()
        poll(page)
        # The worst place for the second click is on whichever button has come up.
        after = (dialog.locator("button").last if dialog.count() else page.locator(".action").first).bounding_box()
        page.mouse.move(after["x"] + 5, after["y"] + 5)
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        poll(page)

    double_click(page.get_by_role("button", name="Requeue all 2").first)
    assert (dialog.count(), logged(site)) == (1, [])
    double_click(dialog.get_by_role("button", name="Requeue all 2"))
    expect(dialog).to_have_count(0)
    assert (logged(site), [group.name for group in site.admin.parked_groups()]) == (["requeue"], ["depot1"])

    page.get_by_role("link", name="Queues", exact=True).click()
    page.get_by_role("button", name="Pause").dblclick()
    dialog.get_by_label("Reason").fill("the bank is down")
    dialog.get_by_role("button", name="Pause").dblclick()
    expect(page.locator("tbody .badge")).to_have_text("paused")
    expect(dialog).to_have_count(0)
    assert (logged(site), site.admin.actions()[0].reason) == (["requeue", "pause"], "the bank is down")
    act(page, "Resume")
    expect(page.locator("tbody .badge")).to_have_text("served")


def test_requeueing_a_group_leaves_the_same_runs_other_step_parked(site, api, page):
    run = site.client.submit("both", "Go")
    eventually(lambda: site.admin.status().parked == 2)
    ledger.open_gate("fixed")
    visit(page, api, "attention")
    act(page.locator(".item", has_text="depot1"), "Requeue")
    eventually(lambda: [step.name for step in run.info().steps] == ["depot0"])
    assert (ledger.count("depot0"), ledger.count("depot1")) == (1, 2)
    visit(page, api, f"runs/{run.id}")
    act(page, "Requeue")
    assert run.result(40) == "ok"


def test_a_result_is_stored_as_its_preview_shows(site, api, page):
    cases = [
        ("20261226.1000", "Text", 'text: "20261226.1000"', "20261226.1000"),
        ("48291e73", "Text", 'text: "48291e73"', "48291e73"),
        ("20261226.1000", "JSON", "a number: 20261226.1", 20261226.1),
        ("[1152921504606846977, 1.0, 1e16]", "JSON", "JSON: [1152921504606846977,1.0,1e16]", [2**60 + 1, 1.0, 1e16]),
        ("", "Nothing", "JSON: null", None),
    ]
    runs = [site.client.enqueue("doubtful", {"label": "\u202egnirts"}) for _ in cases]
    eventually(lambda: site.admin.status().uncertain == len(cases))
    visit(page, api, "attention")
    expect(page.locator("main")).to_contain_text("\\u202egnirts")
    dialog = page.get_by_role("dialog")
    result = dialog.get_by_label("Result")
    for run, (typed, chosen, preview, stored) in zip(runs, cases, strict=True):
        press(page.locator(".item", has_text=run.id), "It happened")
        expect(result).to_be_focused()
        page.keyboard.press("Enter")
        expect(dialog.get_by_role("alert")).to_contain_text("Result is empty")
        page.keyboard.type(typed)
        if chosen != "Text":
            dialog.get_by_label(chosen, exact=True).check()
        expect(dialog.locator("output")).to_have_text(f"Stored as {preview}")
        page.keyboard.press("Enter")
        expect(dialog).to_have_count(0)
        assert repr(run.result(40)) == repr(stored)

    run = site.reaches(site.client.enqueue("nested_doubt"), "uncertain")
    visit(page, api, f"runs/{run.id}")
    expect(page.locator(".finding strong")).to_have_text("Did charge in nested_doubt take effect?")
    press(page, "It happened")
    dialog.get_by_label("JSON", exact=True).check()
    for wrong in ("{'a': 1}", "1e999"):
        result.fill(wrong)
        result.press("Enter")
        expect(dialog.get_by_role("alert")).to_contain_text("Result is not JSON")
    assert len(site.admin.actions()) == len(cases)


def test_a_cancelled_run_says_that_it_is_stopping_and_why(site, api, page):
    run = site.client.enqueue("slow")
    site.reaches(run, "running")
    visit(page, api, f"runs/{run.id}")
    act(page, "Cancel run")
    expect(page.locator(".toast")).to_contain_text("The run is stopping. It waits for the call of slow to finish")
    expect(page.locator("h1 .badge")).to_have_text("stopping")
    expect(page.locator(".finding")).to_contain_text("will end as cancelledIt waits for the call of slow")
    ledger.open_gate("finish")
    expect(page.locator("h1 .badge")).not_to_have_text("stopping")
    expect(page.locator(".step .badge")).to_have_text("done")


def test_approvals_are_edited_and_questions_answered(site, api, page):
    cents = 2**60 + 1
    edited, plain, denied = (site.client.enqueue("wire", {"cents": each}) for each in (7, cents, 9))
    free, chosen = site.client.enqueue("asking"), site.client.enqueue("asking", {"choices": ["red", "007"]})
    visit(page, api, "attention")
    expect(page.locator("#nav .count")).to_have_text("5")
    dialog = page.get_by_role("dialog")

    def item(run):
        return page.locator(".item", has_text=run.id)

    press(item(edited), "Edit and approve")
    press(dialog, "Approve")
    expect(dialog.get_by_role("alert")).to_contain_text("Nothing is changed")
    dialog.get_by_label("cents").fill("70")
    check_usable(page)
    confirm(page, "Approve")
    press(item(plain), "Approve")
    expect(dialog).to_contain_text(str(cents))
    confirm(page, "Approve")
    act(item(denied), "Deny")
    press(item(free), "Answer")
    page.keyboard.type("0.10\n")
    press(item(chosen), "Answer")
    dialog.get_by_label("007").check()
    confirm(page, "Answer")

    expect(page.get_by_text("Nothing needs a person.")).to_be_visible()
    assert [run.result(40) for run in (edited, plain, free, chosen)] == ["sent 70", f"sent {cents}", "0.10", "007"]
    page.get_by_role("link", name="Action log").click()
    expect(page.locator("tbody td:nth-child(4)")).to_have_text(
        [
            re.compile('Which colour\\?answer "007"'),
            re.compile('answer "0.10"'),
            'wirearguments {"cents":9}',
            f'wirearguments {{"cents":{cents}}}',
            re.compile('wirearguments .*changed from {"cents":7}to {"cents":70}'),
        ]
    )


def test_a_run_is_paused_accepted_signalled_and_rerun(site, api, page):
    run = site.client.enqueue("changing")
    site.reaches(run, "waiting")
    ledger.open_gate("deployed")
    visit(page, api, f"runs/{run.id}")
    dialog = page.get_by_role("dialog")
    press(page, "Send a signal")
    expect(dialog.get_by_label("Signal")).to_have_value("go")
    confirm(page, "Back")
    act(page, "Pause")
    expect(page.locator(".finding")).to_contain_text("It is paused")
    press(page, "Send a signal")
    dialog.get_by_label("Signal").fill("go")
    dialog.get_by_label("Payload").fill("12")
    confirm(page, "Send")
    act(page, "Resume")
    expect(page.locator(".finding")).to_contain_text("does not match its journal")
    act(page, "Accept")
    assert run.result(40) == "12"

    run = site.client.enqueue("survey")
    run.result(40)
    visit(page, api, f"runs/{run.id}")
    page.locator("button.line", has_text="report").click()
    press(page, "Rerun from here")
    expect(dialog).to_contain_text("1 effect may happen again:report")
    page.may_refuse = ["/effects"]
    dialog.get_by_label("From the step").fill("reprot")
    page.keyboard.press("Enter")
    expect(dialog).to_contain_text(re.compile("reprot.*Read what this step would repeat"))
    dialog.get_by_label("From the step").fill("report")
    page.keyboard.press("Tab")
    expect(dialog).to_contain_text("1 effect may happen again")
    confirm(page, "Rerun")
    expect(page.locator("header .id")).not_to_have_text(run.id)
    expect(page.locator("h1 .badge")).to_have_text("done")
    assert (ledger.count("report"), ledger.count("shaky")) == (2, 2)
    assert logged(site) == ["pause", "signal", "resume", "accept", "rerun"]


def test_a_parents_page_counts_all_its_parked_children_and_keeps_them_in_place(site, api, page):
    run = site.client.enqueue("fan", {"child": "flaky", "size": 45})
    eventually(lambda: site.admin.status().parked == 45)
    visit(page, api, f"runs/{run.id}")
    expect(page.locator(".finding strong").first).to_have_text("45 steps parked or uncertain")
    shown = page.locator(".finding a").all_text_contents()
    poll(page)
    assert (len(shown), page.locator(".finding a").all_text_contents()) == (20, shown)
    expect(page.get_by_text("Only 20 are shown here.")).to_be_visible()
    ledger.open_gate("fixed")
    press(page, "Requeue all parked")
    expect(page.get_by_role("dialog").locator("h2")).to_have_text("Requeue 45 parked steps?")
    confirm(page, "Requeue all parked")
    run.result(40)

    mixed = site.client.enqueue("mixed")
    eventually(lambda: (now := site.admin.status()).questions == 30 and now.uncertain == 1)
    visit(page, api, f"runs/{mixed.id}")
    expect(page.locator(".finding strong").first).to_have_text("Did charge in nested_doubt take effect?")
    expect(page.get_by_text("Only 20 are shown here.")).to_be_visible()


def test_a_signal_whose_reply_is_lost_is_sent_once_and_another_is_not_taken_for_it(site, api, page):
    run = site.client.enqueue("listen")
    site.reaches(run, "waiting")
    visit(page, api, f"runs/{run.id}")
    page.may_refuse = ["ERR_FAILED"]
    page.route("**/signals", lambda route: (route.fetch(), route.abort()), times=2)
    press(page, "Send a signal")
    (dialog := page.get_by_role("dialog")).get_by_label("Signal").fill("other")
    for _ in range(2):
        with page.expect_event("requestfailed"):
            press(dialog, "Send")
        expect(dialog.get_by_role("alert")).to_contain_text("It may have been done all the same")
    dialog.get_by_label("Signal").fill("go")
    confirm(page, "Send")
    run.result(40)
    assert [each.data for each in site.events(run, "signalled")] == ["other", "go"]
