"""Runs of apps.sequences that stay in a worker until the gate is opened."""

from typing import NamedTuple

from support import eventually, ledger


class Held(NamedTuple):
    pay: object
    never_step: object
    all: list


def start_held_runs(site, reads=1):
    """Returns once the only worker runs them all, and its heartbeat has found it subscribed."""
    pay, never_step = site.client.enqueue("pay"), site.client.enqueue("held", {"replay": "never"})
    safe = [site.client.enqueue("held", {"replay": "safe"}), *(site.client.enqueue("read") for _ in range(reads))]
    eventually(lambda: ledger.count() == 2 + len(safe))
    (holder,) = site.raw.zrange(site.key("holders"), 0, -1)
    eventually(lambda: site.raw.hexists(site.key("holder", holder.decode()), "subscribed"))
    return Held(pay, never_step, [pay, never_step, *safe])


def wait_for_beats(site, count):
    """Until each of the present processes has had its lease renewed so many times, or has ended."""
    key = site.key("holders")
    seen = {holder: {score} for holder, score in site.raw.zrange(key, 0, -1, withscores=True)}

    def have_beaten():
        now = {holder: score for holder, score in site.raw.zrange(key, 0, -1, withscores=True) if holder in seen}
        for holder, score in now.items():
            seen[holder].add(score)
        return all(len(seen[holder]) > count for holder in now)

    eventually(have_beaten, "heartbeats")
