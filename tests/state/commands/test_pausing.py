"""Pausing a queue, and the log of what people did."""

import pytest

from perdure import NotFound, tool
from perdure.state import commands
from perdure.state.commands.maintenance import CatalogEntry
from perdure.state.model.actions import Note
from perdure.state.model.outcomes import Commit, Prechecked
from support import eventually, ledger
from support.driver import Driver

CATALOG = [
    CatalogEntry("task:t", "safe", "hold", 60, "default"),
    CatalogEntry("task:s", "never", "hold", 60, "default", screen=True),
]


def test_no_kind_of_claim_passes_a_pause(both):
    drive = Driver(both, CATALOG)
    both.client.enqueue("t")
    drive.claim()
    drive.crash()
    for _ in "12":
        both.client.enqueue("t", session="chain")
    both.client.enqueue("s")
    chained, screened = drive.claim()
    both.client.enqueue("t")

    assert drive.twice(commands.operator.pause(queue="default", paused=True)) == ("ok", "ok")
    assert drive.run(drive.settle_call(chained, Commit.of(1), ["default"])).successor is None
    assert drive.run(drive.settle_call(screened, Prechecked(None, None, None), ["default"])).successor is None
    assert drive.claim() == drive.claim(lane="suspect") == []
    assert (both.admin.status().queues[0].queued, both.admin.pause("default")) == (4, False)

    assert [both.admin.resume("default") for _ in "12"] == [True, False]
    assert (len(drive.claim()), len(drive.claim(lane="suspect"))) == (3, 1)


def test_other_queues_go_on_and_a_pause_outlives_everything(site):
    @tool(queue="a")
    def first():
        ledger.write("a")

    @tool(queue="a-b")
    def second():
        ledger.write("a-b")

    worker = site.serve(tasks=[first, second])
    assert site.cli("queues", "pause", "a", "--by", "ann", "--reason", "bad deploy").out == "Queue a is now paused\n"
    worker.close()
    site.server.restart()
    site.serve(tasks=[first, second])
    held = site.client.enqueue("first")
    site.client.enqueue("second").result()
    assert (ledger.order(), "perdure queues resume a" in held.info().waits_for) == (["a-b"], True)
    assert "Queue 'a' is paused." in site.admin.doctor().warnings
    assert [queue["name"] for queue in site.cli("queues", "list", "--json").json() if queue["paused"]] == ["a"]
    site.cli("queues", "resume", "a")
    eventually(lambda: ledger.count("a"))
    assert [(each["action"], each["queue"]) for each in site.cli("actions", "--json").json()] == [
        ("resume", "a"),
        ("pause", "a"),
    ]
    assert "bad deploy" in site.cli("actions").out
    with pytest.raises(NotFound, match="no queue 'b'"):
        site.admin.pause("b")


def test_the_log_is_bounded_in_length_and_in_width(site):
    site.client.enqueue("t")
    site.raw.zadd(
        site.key("actions"), {f'{{"serial":{n},"time":0,"action":"x","count":1}}\n{{}}': n for n in range(1, 10_001)}
    )
    site.call(commands.operator.pause(queue="default", paused=True, note=Note("a\nb", "r" * 100_000)))
    latest, *older = site.admin.actions(10_000)
    assert (latest.by, len(latest.reason), len(older), site.raw.zcard(site.key("actions"))) == (
        "a\nb",
        500,
        9999,
        10_000,
    )
