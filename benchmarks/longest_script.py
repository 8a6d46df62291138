"""For how long one script holds Redis when users' data is at its limits. The times are those of Redis's SLOWLOG."""

import time

from bench import report

from support import eventually
from support.site import fresh_site

CHILDREN, ENTRIES = 100_000, 1_000_000
TARGET_MS = 25


def longest(site, what, work):
    site.raw.config_set("slowlog-log-slower-than", 2000, "slowlog-max-len", 1_000_000)
    site.raw.slowlog_reset()
    started = time.perf_counter()
    work()
    seconds = time.perf_counter() - started
    slow = sorted(each["duration"] / 1000 for each in site.raw.slowlog_get(-1) if each["command"].startswith(b"EVAL"))
    most = slow[-1] if slow else 2
    over = f", {sum(each > TARGET_MS for each in slow)} over" * (most > TARGET_MS)
    report(f"{what} ({seconds:.0f} s{over})", f"{most:.1f} ms", f"{TARGET_MS} ms", most <= TARGET_MS)


def children():
    with fresh_site() as site:
        site.start("worker", "apps.sizes:app", "--processes", 1).wait_for_log("is ready")
        run, timers = site.client.enqueue("fan", {"size": CHILDREN}), site.key("scheduled", "perdure.default")
        longest(
            site,
            f"start {CHILDREN:,} children",
            lambda: eventually(lambda: site.raw.zcard(timers) == CHILDREN, None, 900),
        )
        longest(site, "cancel their parent", run.cancel)
        assert (run.status(), site.admin.status().pending) == ("cancelled", 0)


def signals():
    with fresh_site() as site:
        session, payload = site.client.session("s"), "x" * (1024 * 1024 - 100)
        longest(site, "send 1,000 signals of 1 MiB", lambda: [session.signal(f"s{n}", payload) for n in range(1000)])
        site.start("worker", "apps.sizes:app").wait_for_log("is ready")
        run = site.client.enqueue("listener", {"name": "s999"}, session="s")
        longest(site, "match the last of them", lambda: run.result(300))


def journal():
    with fresh_site() as site:
        session = site.client.session("s")
        session.set_model(None)
        (stream,) = site.raw.keys(site.key("journal", "*"))
        ((_, fields),) = site.raw.xrange(stream)
        for _ in range(ENTRIES // 10_000):
            with site.raw.pipeline(transaction=False) as adding:
                for _ in range(10_000):
                    adding.xadd(stream, fields)
                adding.execute()
        longest(site, f"read a journal of {ENTRIES:,} entries", lambda: sum(1 for _ in session.events(follow=False)))
        longest(site, "erase it", lambda: site.admin.erase(session="s"))


def main():
    children()
    signals()
    journal()
