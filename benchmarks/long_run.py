"""The engine's own time for a turn, early and late in one run whose context is never summarised."""

import json
from itertools import pairwise
from statistics import median

from bench import report

from support.site import fresh_site


def main():
    with fresh_site() as site:
        site.start("worker", "stub_agents:app").wait_for_log("is ready")
        marks = json.loads(site.client.submit("looper", "go").result(1200))
    spans = [1000 * (later - earlier) for earlier, later in pairwise(marks)]
    library, engine = spans[0::2], spans[1::2]
    early, late = (median(engine[turn - 5 : turn + 5]) / 2 for turn in (10, 1000))
    report("the engine's time for a step at turn 10", f"{early:.2f} ms")
    report("the engine's time for a step at turn 1,000", f"{late:.2f} ms")
    report("ratio", f"{late / early:.2f}x", "2x", late <= 2 * early)
    report(
        "pydantic-ai's time for a request at turns 10 and 1,000",
        f"{median(library[5:15]):.1f}, {median(library[995:1005]):.1f} ms",
    )
