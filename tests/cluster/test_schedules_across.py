"""Stored schedules in a move to a cluster, and while the node of their sessions is away."""

from state.schedules import ticking
from state.schedules.ticking import DAILY, NAME, SESSION, Ticker, go_to
from support import eventually, ledger
from support.cluster import name_in


def test_a_move_carries_schedules_with_their_ticks(elsewhere, site):
    source, client = Ticker(elsewhere), elsewhere.client
    client.schedule(NAME, DAILY, "digest")
    client.schedule("due", "30 8 * * *", "digest", session=SESSION, overlap="allow")
    assert source.at("01T08:00:01") == ["01T08:00"]
    before, elsewhere.is_unchecked = client.schedules(), True
    assert elsewhere.admin.move(site.url).schedules == 2
    assert site.client.schedules() == before
    site.run_app(ticking.app)
    go_to(site, "2040-01-01T09:00Z")
    eventually(lambda: ledger.count() == 2 and not site.client.pending())
    assert sorted(entry["tick"][11:16] for entry in ledger.entries()) == ["08:00", "08:30"]


def test_a_frozen_node_holds_up_only_the_ticks_for_its_sessions(own_site):
    site = own_site()
    site.url += ("&" if "?" in site.url else "?") + "min_replicas=1"
    site.cluster.set_timeout(60)
    node, healthy = site.cluster.owner(1), site.cluster.owner(0)
    away, (home, other, *_) = site.cluster.partitions_of(node)[0], site.cluster.partitions_of(healthy)
    waiting, going = name_in(home, "waiting"), name_in(home, "going")
    site.start("worker", "state.schedules.ticking:app").wait_for_log("is ready")
    for name, partition in ((waiting, away), (going, other)):
        site.client.schedule(name, "* * * * * *", "digest", session=name_in(partition), overlap="allow")

    def ticks(name):
        return [entry["tick"] for entry in ledger.entries() if entry["schedule"] == name]

    eventually(lambda: ticks(waiting))
    node.freeze()
    try:
        count = len(ticks(going))
        eventually(lambda: len(ticks(going)) > count + 2)
        count = len(ticks(waiting))
    finally:
        node.thaw()
    eventually(lambda: len(ticks(waiting)) > count + 1)
    assert site.client.unschedule(waiting) and site.client.unschedule(going)
    assert all(len(set(ticks(name))) == len(ticks(name)) for name in (waiting, going))
