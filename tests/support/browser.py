"""Headless Chromium, with every error and every request that its pages make."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_OFFLINE += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextmanager
def browser_page(**options):
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert program, "Install Chromium, or run `make test-stack`."
    expect.set_options(timeout=40_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=_OFFLINE) as browser:
        page = browser.new_page(**{"viewport": {"width": 1360, "height": 860}} | options)
        page.faults, page.requested = [], []
        page.on("pageerror", lambda error: page.faults.append(str(error)))
        page.on("console", lambda line: "Content Security Policy" in line.text and page.faults.append(line.text))
        page.on("request", lambda request: page.requested.append(request.url))
        yield page


def visit(page, api, address=""):
    page.goto("about:blank")
    page.goto(f"{api.url}/#/{address}")
    page.wait_for_selector("[data-loaded]", state="attached")
