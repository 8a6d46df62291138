"""How late tasks start, when 100 a second fall due and 100 a second are being submitted."""

import time
from datetime import UTC, datetime

from bench import percentile, report

from support import eventually, ledger
from support.site import fresh_site

RATE, SECONDS, AHEAD = 100, 20, 2


def main():
    with fresh_site() as site:
        site.worker()
        start = time.time()
        for number in range(RATE * SECONDS):
            time.sleep(max(start + number / RATE - time.time(), 0))
            due = start + number / RATE + AHEAD
            site.client.enqueue("note", {"what": repr(due)}, at=datetime.fromtimestamp(due, UTC))
        time.sleep(AHEAD)
        eventually(lambda: site.admin.status().pending == 0)
        late = [1000 * (entry["time"] - float(entry["what"])) for entry in ledger.entries()]
    assert len(late) == RATE * SECONDS and min(late) >= 0
    report(f"lateness of {len(late):,} timers, median", f"{percentile(late, 0.5):.1f} ms")
    report("lateness, p99", f"{percentile(late, 0.99):.1f} ms", "100 ms", percentile(late, 0.99) <= 100)
