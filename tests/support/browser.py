"""Headless Chromium, with every error and every request that its pages make."""

import os
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_OFFLINE += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
_FAILED_REQUEST = "Failed to load resource"


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert program, "Install Chromium, or run `make test-stack`."
    expect.set_options(timeout=40_000)
    options = {"executable_path": program, "args": _OFFLINE, "env": {"PATH": os.environ["PATH"]}}
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as browser:
        yield browser


def new_context(browser, **options):
    return browser.new_context(**{"viewport": {"width": 1360, "height": 860}} | options)


def watched_page(context):
    """Its console's errors are its `faults`, but for the requests that failed, which are in `refused`."""
    page = context.new_page()
    page.faults, page.refused, page.requested = [], [], []

    def note(line):
        if line.text.startswith(_FAILED_REQUEST):
            page.refused.append(f"{urlsplit(line.location['url']).path} {line.text}")
        elif line.type == "error":
            page.faults.append(line.text)

    page.on("pageerror", lambda error: page.faults.append(error.stack or str(error)))
    page.on("console", note)
    page.on("request", lambda request: page.requested.append(request.url))
    return page


@contextmanager
def browser_page(**options):
    with chromium() as browser:
        yield watched_page(new_context(browser, **options))


def visit(page, api, address=""):
    page.goto("about:blank")
    page.goto(f"{api.url}/#/{address}")
    page.wait_for_selector("[data-loaded]", state="attached")
