"""Take the README's picture of the dashboard, after a minute of made-up work."""

import math
import sys
import time
from pathlib import Path

from support.browser import browser_page, visit
from support.site import fresh_site

_SECONDS = 64


def main(target):
    with fresh_site() as site:
        for name in ("app-1", "app-2"):
            site.worker("--name", name, "--concurrency", 12, "--processes", 2, app="shopfront")
        api, started, order = site.api(), time.monotonic(), 0
        while (passed := time.monotonic() - started) < _SECONDS:
            order += 1
            site.client.submit("support", f"Please refund order {order}", session=f"customer-{order}")
            if order == 200:
                site.client.enqueue("render_invoice", {"invoice": 881})
            if order in range(300, 600, 50):
                site.client.enqueue("sync_crm", {"customer": order})
            time.sleep(1 / (13 + 6 * math.sin(passed / 7)))
        with browser_page(viewport={"width": 1360, "height": 960}) as page:
            visit(page, api)
            page.screenshot(path=target)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
