"""A session reads as its conversation."""

import re

import pytest
from playwright.sync_api import expect

from apps.studio import PIXEL
from perdure import File
from support import eventually, ledger
from support.browser import visit
from support.dashboard import act, check_usable, confirm, poll, press


def test_a_conversation_is_followed_live(site, api, open_page):
    page, client = open_page(), site.client
    first = client.submit("front", ["Draw my sales", File(PIXEL, "image/png", "logo.png")], session="ann/1")
    visit(page, api, f"runs/{first.id}")
    page.get_by_role("link", name="Conversation").click()
    said = page.locator(".conversation > ol > li")

    press(page, "Answer")
    page.get_by_role("dialog").get_by_label("2026").check()
    page.get_by_role("dialog").get_by_label("Name").fill("Ann")
    confirm(page, "Answer")
    expect(page.locator(".call", has_text="slow")).to_contain_text("line 61")
    client.submit("front", "In euros", session="ann/1", busy="steer")
    expect(said.last).to_contain_text("not begun")
    client.session("ann/1").append("A colleague called her.")
    ledger.open_gate("finish")
    first.result(40)
    second = client.submit("front", "Bill me", session="ann/1")

    expect(said).to_have_text(
        [
            re.compile(text, re.DOTALL)
            for text in (
                "^Prompt for front.*Draw my sales.*logo.png",
                '^front.*I will draw it.chart{"title":"Sales"}done.*The chart:.*chart.png.*chart.svg',
                "^front.*ask_user.*done.*2026$",
                "^Question.*Which year\\?20252026$",
                "^Answer by Ann.*2026$",
                "^front.*slow.*done.*printed$",
                "^Steering.*In euros$",
                "^front.*Noted, in euros.$",
                f"^done{first.id}",
                "^Assistant, appended.*A colleague called her.$",
                "^Prompt for front.*Bill me$",
                "^front.*Billing will help.",
                "^front handed the conversation to billing$",
                "^billing.*writingYour bill is 5.$",
            )
        ]
    )
    expect(said.last).to_be_in_viewport()
    # An SVG can hold a script, so it is only offered for download.
    pictures = page.locator("main img").evaluate_all("all => all.map(each => [each.alt, each.naturalWidth])")
    assert pictures == [["logo.png", 1], ["chart.png", 1]]
    with page.expect_download() as download:
        press(page.locator("figure", has_text="chart.svg"), "Download")
    assert download.value.path().read_bytes().startswith(b"<svg")
    expect(page.locator(".card", has_text="Documents")).to_contain_text('"drawn": "Sales"')
    check_usable(page)

    second.cancel()
    expect(said.last).to_contain_text(f"cancelled{second.id}")
    expect(page.get_by_text("writing")).to_have_count(0)
    act(said.filter(has_text=first.id), "Fork from here", "Fork")
    expect(said.first).to_have_text("Forked from the session ann/1")
    expect(said.nth(-2)).to_contain_text(re.compile("before the fork.*Noted, in euros."))
    expect(page.locator("main img")).to_have_count(2)


def test_a_long_conversation_opens_at_its_end(site, api, page):
    for number in range(25):
        site.client.submit("parrot", f"number {number}", session="..").result(40)
    visit(page, api, "session?id=..")
    prompts = page.locator(".said.user .text")
    expect(prompts).to_have_text([f"number {number}" for number in range(5, 25)])
    expect(prompts.last).to_be_in_viewport()
    prompts.nth(3).scroll_into_view_if_needed()
    before = prompts.nth(3).bounding_box()
    site.client.submit("parrot", "number 25", session="..").result(40)
    poll(page)
    assert (prompts.count(), prompts.nth(3).bounding_box()) == (21, before)
    page.get_by_role("button", name="Show earlier messages").scroll_into_view_if_needed()
    before = prompts.first.bounding_box()["y"]
    press(page, "Show earlier messages")
    expect(prompts).to_have_text([f"number {number}" for number in range(26)])
    assert prompts.nth(5).bounding_box()["y"] == pytest.approx(before, abs=1)


def test_a_busy_session_shows_its_active_run_what_waits_below_it_and_what_was_undone(site, api, page):
    client = site.client
    active = client.submit("booker", "Book it", session="s")
    eventually(lambda: "the signal" in active.info().waits_for)
    deep = client.enqueue("fan", {"child": "wire", "arguments": {"cents": 3}}, session="s")
    queued = [client.enqueue("listen", session="s") for _ in range(22)]
    queued[-1].cancel()
    visit(page, api, "session?id=s")
    said = page.locator(".conversation > ol > li")
    expect(said.first).to_contain_text("Book it")
    expect(said).to_contain_text(["listen{}under way", "Task listen", "Told to stop", f"cancelled{queued[-1].id}"])

    active.cancel(compensate=True, reason="no rooms")
    expect(page.locator(".call", has_text="a room").locator(".badge")).to_have_text("undone")
    expect(said.filter(has_text=active.id)).to_contain_text("cancel() was called (no rooms)")
    act(page, "Approve")
    deep.result(40)


def test_a_workspace_has_its_files_and_its_diff(site, api, page):
    site.client.submit("coder", "Go.", session="s").result(40)
    visit(page, api, "session?id=s")
    workspace = page.locator(".card", has_text="Workspace")
    expect(workspace.locator("li code")).to_have_text(["logo.png", "notes.txt"])
    workspace.get_by_role("button", name="logo.png").click()
    expect(workspace.locator("img")).to_have_js_property("naturalWidth", 1)
    workspace.get_by_role("button", name="notes.txt").click()
    expect(workspace.locator("pre")).to_have_text("old <b>new</b>")
    press(workspace, "Diff")
    expect(workspace.locator("ins")).to_have_text(["+<b>new</b>"])

    reads = sum("/files?" in url for url in page.requested)
    poll(page)
    assert sum("/files?" in url for url in page.requested) == reads
    site.client.session("s").write_files({"more.txt": "more\n"})
    expect(workspace.locator("ins")).to_have_text(["+more", "+<b>new</b>"])


def test_an_erased_session_leaves_the_page(site, api, page):
    site.client.submit("parrot", "my secret", session="s").result(40)
    visit(page, api, "session?id=s")
    expect(page.locator(".said.user")).to_contain_text("my secret")
    page.may_refuse = ["404"]
    # No poll comes between the erasure and the new use of the id.
    held = []
    page.route("**/dashboard/conversation*", lambda route: held.append(route), times=1)
    eventually(lambda: page.wait_for_timeout(20) or held)
    site.admin.erase(session="s")
    site.client.submit("parrot", "another's", session="s").result(40)
    held[0].continue_()
    expect(page.locator(".said.user .text")).to_have_text(["another's"])
    site.admin.erase(session="s")
    expect(page.get_by_role("alert")).to_contain_text("There is no session")
    assert "another's" not in page.content()


def test_runs_from_before_the_latest_twenty_keep_their_prompts_and_their_buttons(site, api, page):
    client = site.client
    failed = client.enqueue("fail", session="s")
    site.reaches(failed, "failed")
    client.submit("parrot", "for tomorrow", session="s", delay=86400)
    client.enqueue("note", session="s").result(40)
    asking = client.enqueue("asking", session="s")
    eventually(client.questions)
    for _ in range(22):
        client.enqueue("note", session="s").cancel()
    visit(page, api, "session?id=s")
    said = page.locator(".conversation > ol > li")
    expect(said).to_contain_text(["Task asking", "Which colour?", "Told to stop", "for tomorrow"])
    expect(page.get_by_text("Task fail")).to_have_count(0)
    # These ended in the middle of another run, so a fork there would lack what is shown above them.
    expect(page.get_by_role("button", name="Fork from here")).to_have_count(0)
    press(page, "Answer")
    page.keyboard.type("red\n")
    assert asking.result(40) == "red"
    failed.retry()
    expect(said).to_contain_text(["Task fail", "Requeued", "out of paper", "for tomorrow"])
    expect(page.get_by_text("Task fail")).to_have_count(1)
