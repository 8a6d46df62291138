"""Every test fails on an error in the console, and on what axe finds serious in the page that it ends on."""

import pytest

from support.browser import chromium, new_context, watched_page
from support.dashboard import check_usable


@pytest.fixture(scope="module")  # no longer, since Playwright keeps an event loop running in this thread
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def open_page(browser, site):
    """A page's `may_refuse` has parts of the failures of requests that its test brings about."""
    pages = []

    def open_page(beside=None, **options):
        pages.append(page := watched_page(beside.context if beside else new_context(browser, **options)))
        page.may_refuse = []
        return page

    yield open_page
    try:
        for page in pages:
            assert page.faults == []
            assert [each for each in page.refused if not any(part in each for part in page.may_refuse)] == []
            check_usable(page)
    finally:
        for context in browser.contexts:
            context.close()


@pytest.fixture
def page(open_page):
    return open_page()


@pytest.fixture
def api(site):
    """A server, with a worker of the app that has everything."""
    site.start("worker", "apps.studio:app")
    return site.api()
