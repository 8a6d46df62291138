"""From SIGKILL to the first line of the step's next attempt, with default settings."""

import os
import random
import signal
import time
from statistics import median

from bench import report

from support import eventually, ledger
from support.site import fresh_site


def resumed_after(whole_worker):
    with fresh_site() as site:
        doomed = site.worker()
        site.client.enqueue("note", {"gate": "never opened"})
        (first,) = eventually(ledger.entries)
        if whole_worker:
            time.sleep(random.random())  # any offset between the two workers' heartbeats
            site.worker()
            time.sleep(random.random())
        killed = time.time()
        doomed.signal_all(signal.SIGKILL) if whole_worker else os.kill(first["pid"], signal.SIGKILL)
        return eventually(lambda: ledger.entries()[1:])[0]["time"] - killed


def main():
    for what, whole_worker in (("a child's death", False), ("a whole worker's death", True)):
        times = [resumed_after(whole_worker) for _ in range(7)]
        report(f"resumed after {what}, median of 7", f"{median(times):.2f} s")
        report(f"resumed after {what}, worst", f"{max(times):.2f} s", "1 s", max(times) <= 1)
