"""A session reads as its conversation."""

import re

from playwright.sync_api import expect

from apps.studio import PIXEL
from perdure import File
from support import ledger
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
    ledger.open_gate("finish")
    first.result(40)
    client.session("ann/1").append("A colleague called her.")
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
                "^Appended as the assistant.*A colleague called her.$",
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
    expect(said.last).to_contain_text("Noted, in euros.")
    expect(page.locator("main img")).to_have_count(2)


def test_a_long_conversation_opens_at_its_end(site, api, page):
    for number in range(25):
        run = site.client.submit("parrot", f"number {number}", session="..")
    run.result(60)
    visit(page, api, "session?id=..")
    prompts = page.locator(".said.user .text")
    expect(prompts).to_have_text([f"number {number}" for number in range(5, 25)])
    expect(prompts.last).to_be_in_viewport()
    prompts.nth(3).scroll_into_view_if_needed()
    before = prompts.nth(3).bounding_box()
    site.client.submit("parrot", "number 25", session="..").result(40)
    poll(page)
    assert (prompts.count(), prompts.nth(3).bounding_box()) == (21, before)
    press(page, "Show earlier messages")
    expect(prompts).to_have_text([f"number {number}" for number in range(26)])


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
    site.admin.erase(session="s")
    expect(page.get_by_role("alert")).to_contain_text("There is no session")
    assert "my secret" not in page.content()
