"""Whether ctx.map takes linear time."""

import time

from bench import report

from support.site import fresh_site


def main():
    with fresh_site() as site:
        site.start("worker", "noop:app").wait_for_log("is ready")
        each = {}
        for size in (200, 500, 5000):
            started = time.perf_counter()
            assert site.client.enqueue("fan_out", {"size": size}).result(600) == size
            each[size] = 1000 * (time.perf_counter() - started) / size
    for size in (500, 5000):
        report(f"a map of {size:,} no-op children", f"{each[size]:.2f} ms a child")
    report(
        "cost of a child, 5,000 to 500", f"{each[5000] / each[500]:.2f}x", "linear (1.5x)", each[5000] < 1.5 * each[500]
    )
