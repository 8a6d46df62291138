"""The dashboard from end to end: signing in, roles, hostile text, a phone, and the keyboard."""

import re
from pathlib import Path
from urllib.parse import urlencode

from playwright.sync_api import expect

from support import eventually, ledger
from support.browser import visit
from support.dashboard import act, add_token, check_usable, confirm, press, sign_in

MARKUP = '<img src=x onerror="window.hit=1"><script>window.hit=1</script><b id="hit">bold</b>'
LONG = "https://example.com/" + "a1" * 150


def test_from_a_crash_loop_to_a_finished_run(site, page):
    secret = add_token("night-shift")
    site.start("worker", "apps.desk:app")
    api = site.api("--tokens", "tokens.toml")
    api.headers["Authorization"] = f"Bearer {secret}"
    page.may_refuse = ["401"]
    page.goto(api.url)
    page.get_by_label("Token").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("not known here")
    check_usable(page)
    sign_in(page, secret)
    expect(page.get_by_text("Nothing is stuck")).to_be_visible()
    page.get_by_label("Your name").fill("ann")

    run = api.submit(agent="crasher", prompt="Go on")
    expect(page.get_by_text("1 step parked: crash crashes its process")).to_be_visible()
    expect(page.locator(".legend")).to_contain_text(["done", "parked 1"])
    page.get_by_role("link", name="Review").click()
    expect(page.locator(".item pre")).to_contain_text(["its process died (SIGSEGV)", "{}", "about to crash"])
    page.get_by_role("link", name=run["id"]).click()
    expect(page.locator(".story").get_by_text("its process died (SIGSEGV)")).to_have_count(5)

    ledger.open_gate("fixed")
    act(page, "Requeue")
    expect(page.locator("h1 .badge")).to_have_text("done")
    assert site.client.run(run["id"]).result(0) == "all well"
    page.get_by_role("link", name="Action log").click()
    expect(page.locator("tbody tr")).to_have_text(re.compile(f"Requeued{run['id']}crash.*annnight-shift"))
    assert [url for url in page.requested if not url.startswith(api.url) or secret in url] == []


def everything_with(site, text):
    """Runs in each state that have this text wherever a user or a model can put it. Returns the pages that show it."""
    client, marked = site.client, {"principal": text, "metadata": {text: text}, "labels": {"note": text[:200]}}
    chat = client.submit("parrot", text, session=text, **marked)
    parked, uncertain = (client.enqueue(task, {"label": text}, **marked) for task in ("flaky", "doubtful"))
    wire, asking = client.enqueue("wire", {"cents": 1}, **marked), client.enqueue("asking", {"choices": [text]})
    cancelled = client.enqueue("listen")
    cancelled.signal(text[:100], text)
    cancelled.cancel(by=text, reason=text)
    client.schedule(text[:200], "0 8 * * *", "parrot", text, principal=text)
    for run, status in ((chat, "done"), (parked, "parked"), (uncertain, "uncertain"), (wire, "waiting")):
        site.reaches(run, status)
    eventually(client.questions)
    runs = [f"runs/{run.id}" for run in (chat, parked, uncertain, asking, cancelled)]
    lists = ["", "runs", "actions", "schedules", "attention", "attention?tab=parked&group=exhausted+task:flaky"]
    return [*lists, *runs, f"session?{urlencode({'id': text})}", f"search?{urlencode({'q': text})}"]


def test_stored_markup_is_shown_as_text_on_every_page(site, api, open_page):
    # With no Content-Security-Policy to fall back on, markup that got through would run.
    page = open_page(bypass_csp=True, color_scheme="dark")
    for address in everything_with(site, MARKUP):
        visit(page, api, address)
        assert "<img src=x" in page.locator("main").text_content(), address
        assert (page.locator("main img, main script, #hit").count(), page.evaluate("window.hit")) == (0, None)
        if address.startswith(("attention", "session")):
            check_usable(page)


def test_every_page_fits_a_phone_with_long_names(site, api, open_page):
    page = open_page(viewport={"width": 360, "height": 740})
    for address in [*everything_with(site, LONG), "queues", "workers", "attention"]:
        visit(page, api, address)
        check_usable(page)
    for name in ("Discard", "It happened", "Edit and approve", "Answer"):
        press(page, name)
        expect(page.get_by_role("dialog")).to_be_visible()
        check_usable(page)
        confirm(page, "Back")


def test_the_keyboard_alone_finds_a_run_and_approves_its_call(site, api, page):
    run = site.client.enqueue("wire", {"cents": 5}, key="order-5")
    site.reaches(run, "waiting")
    visit(page, api)

    def tab_to(target):
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("each => each === document.activeElement"):
                return
        raise AssertionError(f"The keyboard does not reach {target}")

    tab_to(page.get_by_role("searchbox"))
    page.keyboard.type("order-5\n")
    expect(page.locator("h1")).to_have_text("wirewaiting")
    expect(page.locator("h1")).to_be_focused()
    tab_to(approve := page.get_by_role("button", name="Approve", exact=True))
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.press("Escape")
    expect(approve).to_be_focused()
    # A key that is held opens the dialog, and does not confirm it.
    for _ in range(5):
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    expect(page.get_by_label("Reason")).to_be_focused()
    assert site.admin.actions() == []
    page.keyboard.type("fine\n")
    assert (run.result(40), site.admin.actions()[0].reason) == ("sent 5", "fine")
    tab_to(step := page.locator("button.line"))
    was_open = step.get_attribute("aria-expanded")
    page.keyboard.press("Space")
    expect(step).not_to_have_attribute("aria-expanded", was_open)


def test_a_confined_reader_sees_its_own_runs_and_no_buttons(site, page):
    secret = add_token("ann", "read", "ann")
    site.start("worker", "apps.desk:app")
    api = site.api("--tokens", "tokens.toml")
    own, other = (site.client.enqueue("flaky", principal=name, session=name) for name in ("ann", "bob"))
    site.reaches(own, "parked"), site.reaches(other, "parked")
    page.may_refuse = ["401", "404"]
    page.goto(api.url)
    sign_in(page, secret)
    expect(page.locator("tbody a")).to_have_text([own.id])
    expect(page.locator("#nav a")).to_have_text(["Needs attention", "Runs", "Schedules"])
    for address in ("attention", f"runs/{own.id}", "session?id=ann"):
        visit(page, api, address)
        expect(page.locator("main")).to_contain_text("flaky")
        expect(page.locator("main .action, [role=alert]:visible")).to_have_count(0)
    for address, told in ((f"runs/{other.id}", "There is no run"), ("session?id=bob", "There is no session")):
        visit(page, api, address)
        expect(page.get_by_role("alert")).to_contain_text(told)
    for text in (other.id, "bob"):
        visit(page, api, f"search?q={text}")
        expect(page.get_by_text("Nothing matches")).to_be_visible()


def test_a_name_goes_with_its_token_and_its_tab(site, open_page):
    ann, bob = add_token("ann-token"), add_token("bob-token")
    site.start("worker", "apps.desk:app")
    api = site.api("--tokens", "tokens.toml")
    for cents in (1, 2):
        site.reaches(site.client.enqueue("wire", {"cents": cents}), "waiting")
    first = open_page()
    twin, second = open_page(beside=first), open_page(beside=first)
    for page, secret in ((first, ann), (twin, ann), (second, bob)):
        page.may_refuse = ["401"]
        page.goto(f"{api.url}/#/attention")
        sign_in(page, secret)
    first.get_by_label("Your name").fill("Ann")
    press(first.locator(".item").first, "Approve")
    expect(first.get_by_role("dialog")).to_contain_text("Recorded as Ann, and the token ann-token.")
    press(second.locator(".item").first, "Approve")
    expect(second.get_by_role("dialog")).to_contain_text("Recorded with no name, and the token bob-token.")
    second.get_by_role("dialog").get_by_label("Name").fill("Bob")
    confirm(second, "Approve")

    # It closes the other tab's dialog too, and leaves Bob alone.
    press(twin, "Sign out")
    for page in (first, twin):
        expect(page.get_by_label("Token")).to_be_visible()
        assert "wire" not in page.content()
        assert page.evaluate("[sessionStorage.length, localStorage.length, location.hash]") == [0, 0, ""]
    sign_in(first, bob)
    first.get_by_role("link", name="Needs attention").click()
    expect(first.locator(".item")).to_have_count(1)
    act(first, "Approve")
    assert [(each.by, each.token) for each in site.admin.actions()] == [(None, "bob-token"), ("Bob", "bob-token")]

    second.get_by_role("link", name="Queues").click()
    press(second, "Pause")
    expect(second.get_by_role("dialog")).to_contain_text("Recorded as Bob")
    tokens = Path("tokens.toml")
    tokens.write_text(tokens.read_text().partition("[bob-token]")[0].partition('["bob-token"]')[0])
    for page in (second, first):
        expect(page.get_by_role("alert")).to_have_text("That token is not known here.")
    expect(second.get_by_role("dialog")).to_have_count(0)
