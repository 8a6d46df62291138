"""What the dashboard's tests do again and again."""

from pathlib import Path

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from perdure.ops.server import tokens

_AXE = Axe()


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def confirm(page, name):
    """Press the open dialog's button, and wait until it has done its work."""
    press(dialog := page.get_by_role("dialog"), name)
    expect(dialog).to_have_count(0)


def act(scope, name, answer=None):
    press(scope, name)
    confirm(getattr(scope, "page", scope), answer or name)


def add_token(name, role="operate", principal=None):
    return tokens.add(Path("tokens.toml"), name, role, principal, [])


def sign_in(page, secret):
    page.get_by_label("Token").fill(secret)
    press(page, "Sign in")
    page.wait_for_selector("[data-loaded]", state="attached")


def poll(page):
    """Have the page load its data, as it does by itself every two seconds, and wait until it has drawn that."""
    for _ in range(2):  # the first may end a load that was under way
        page.evaluate(
            "delete document.getElementById('page').dataset.loaded; dispatchEvent(new Event('perdure-reload'))"
        )
        page.wait_for_selector("[data-loaded]", state="attached")


def check_usable(page):
    """Axe finds nothing serious, and nothing but a table is wider than the window."""
    found = [
        f"{each['id']}: {node['html'][:200]} {node['failureSummary']}"
        for each in _AXE.run(page).response["violations"]
        if each["impact"] in ("serious", "critical")
        for node in each["nodes"]
    ]
    assert found == [], page.url
    widths = "[document.documentElement, ...document.querySelectorAll('dialog, .conversation')]"
    assert page.evaluate(f"{widths}.every(each => each.scrollWidth <= each.clientWidth)"), page.url
