"""The search box, and lists of runs."""

from playwright.sync_api import expect

from support.browser import visit
from support.dashboard import poll, press


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    page.keyboard.press("Enter")


def test_one_box_finds_whatever_is_pasted(site, api, page):
    client = site.client
    chat = client.submit("parrot", "hi", session="chat 7/a", key="ticket-981", principal="ann", labels={"plan": "pro"})
    twin = client.enqueue("note", session="twice", principal="twice")
    chat.result(40)
    client.session("chat 7/a").fork("unused fork")
    visit(page, api, "workers")
    for text, address in (
        (f"  {chat.id}\u200b ", f"runs/{chat.id}"),
        (f"`{chat.id.upper()}:1.1:2`,", f"runs/{chat.id}"),
        (f"{api.url}/#/runs/{twin.id}", f"runs/{twin.id}"),
        ('"ticket-981".', f"runs/{chat.id}"),
        ("\xa0chat 7/a ", "session?id=chat+7%2Fa"),
        ("unused fork", "session?id=unused+fork"),
        ("ann ", "runs?principal=ann"),
        ("plan=pro", "runs?label=plan%3Dpro"),
        (" plan: pro", "runs?label=plan%3Dpro"),
    ):
        page.get_by_role("link", name="Workers").click()
        search(page, text)
        expect(page).to_have_url(f"{api.url}/#/{address}")
    expect(page.locator("tbody a.id")).to_have_text([chat.id])
    page.go_back()
    expect(page.locator("h1")).to_have_text("Workers")
    search(page, f"run_{'0' * 20}")
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    search(page, "twice")
    expect(page.locator("main h2")).to_have_text(["The session", "Runs with this session", "Runs with this principal"])


def test_lists_are_filtered_and_paged_with_or_without_children(site, api, page):
    family = site.client.enqueue("family", {"child": "family"}, session="s")
    family.result(40)
    site.client.submit_many("nobody", [{}] * 60, batch="b", queue="unserved")
    visit(page, api, "runs")
    rows, names = page.locator("tbody tr"), page.locator("tbody .name")
    expect(rows).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    expect(rows).to_have_count(13)
    page.get_by_label("Status").select_option("done")
    expect(names).to_have_text(["note", "family", "family"])
    expect(rows.nth(1)).to_contain_text(f"child of {family.id}")
    page.get_by_label("Child runs").select_option("Leave out")
    expect(rows).to_have_count(1)
    page.get_by_label("Session").fill(" s ")
    page.get_by_label("Child runs").select_option("Include")
    expect(names).to_have_text(["family", "family", "note"])
    page.go_back()
    expect(page.get_by_label("Session")).to_have_value("")
    expect(page.get_by_label("Child runs")).to_have_value("false")


def test_polling_keeps_the_focus_the_selection_and_the_scroll_of_a_table(site, open_page):
    page = open_page(viewport={"width": 700, "height": 500})
    runs = [site.client.enqueue("note") for _ in range(40)]
    visit(page, site.api(), "runs")
    page.get_by_label("Principal").fill("half typed")
    chosen = page.get_by_role("link", name=runs[10].id)
    chosen.focus()
    chosen.evaluate("link => getSelection().selectAllChildren(link)")
    page.locator(".scroll").evaluate("box => box.scrollLeft = 30")
    before = chosen.bounding_box()

    runs[10].cancel()
    site.client.submit_many("note", [{}] * 60, batch="newer")
    poll(page)
    expect(chosen).to_be_focused()
    assert (chosen.bounding_box(), page.evaluate("String(getSelection())")) == (before, runs[10].id)
    expect(page.get_by_label("Principal")).to_have_value("half typed")
    press(page, "This list is out of date. Show the latest")
    expect(chosen).to_have_count(0)

    (last := page.locator("tbody a.id").last).scroll_into_view_if_needed()
    scrolled = page.evaluate("scrollY")
    last.click()
    expect(page.locator("h1")).to_have_text("notequeued")
    page.go_back()
    expect(last).to_be_in_viewport()
    assert page.evaluate("scrollY") == scrolled > 1000
