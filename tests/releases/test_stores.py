"""A Redis that a release wrote goes on under today's code, and the other way round, and both store the same."""

import re
import shutil
from collections import Counter

import pytest

from releases import dumps, states
from releases.site import PREFIX, Site
from releases.versions import TODAY

# The keys of docs/reference/format.md that the runs must leave behind, so that the scenario cannot quietly shrink.
KEYS = """
    meta routes subscriptions schedules active deadlines uncertain approvals parked parked_group parked_groups ticks
    actions window line held_back gates gate_line gate_rounds gate_queues slots starts holders holder held key run steps
    inner children halted undo effect effect_waiters signals listeners signal_keys sent session inbox runs batch
    batch_counts batch_ended runs_by about forks derived archived_runs retention docs writers doc_waiters deltas
    streaming journal values
"""


@pytest.fixture(params=["upgrade", "rollback"])
def pair(request, release):
    return (release, TODAY) if request.param == "upgrade" else (TODAY, release)


def test_the_release_leaves_runs_in_every_state(stores, release):
    written = stores.written(release)
    statuses = {status for status, _ in written.described.values()}
    assert statuses == {"queued", "running", "waiting", "uncertain", "parked", "done", "failed", "cancelled"}
    keys = {found[1] for fact in written.dump if (found := re.match(rf"{PREFIX}(\w+)", fact))}
    assert set(KEYS.split()) - keys == set()


def test_the_other_version_reads_each_run_alike(stores, pair):
    assert stores.finished(*pair).described == stores.written(pair[0]).described


def test_the_other_version_finishes_every_run(stores, pair):
    finished = stores.finished(*pair)
    assert finished.outcome["results"] == states.RESULTS
    assert finished.outcome["notes"] == {
        "chat": {"done": 1, "more in chat": 1},
        "fork": {"done": 1, "more in fork": 1},
        "archived": {"archived": 1, "more in archived": 1},
        "document": {"writer 1": 1, "writer 2": 1},
    }
    said = [text for text in finished.outcome["fork"] if text]
    assert said == ["done", "done: done", "A person's reply.", "more in fork", "more in fork: more in fork"]
    assert finished.outcome["batch"] == [[0, "batch 0: first"], [1, "batch 1: late"]]
    assert finished.problems == []


def test_each_effect_happens_once_across_the_versions(stores, pair):
    effects = stores.finished(*pair).effects
    expected = [(pair[0].name, what) for what in states.EFFECTS_BEFORE]
    expected += [(pair[1].name, what) for what in states.EFFECTS_AFTER]
    assert Counter((each["version"], each["what"]) for each in effects) == Counter(expected)
    order, keys = [each["what"] for each in effects], {each["what"]: each["key"] for each in effects}
    assert [what for what in order if what.startswith("undo")] == ["undo book 3", "undo book 2", "undo book 1"]
    assert order.index("asleep: after") < order.index("inbox")
    for what in ("cut safe", "slot", "writer 1"):
        assert keys[what] == keys[f"{what}: hung"], "a call that is made again keeps its idempotency key"


def test_today_stores_all_that_the_release_does_for_unfinished_runs(stores, release):
    assert_kept(stores.written(release).dump, stores.written(TODAY).dump)


def test_today_stores_all_that_the_release_does_as_runs_end(stores, release):
    assert_kept(stores.finished(release, release).dump, stores.finished(TODAY, TODAY).dump)


def assert_kept(release, today):
    lost = dumps.dropped(release, today)
    places = {fact.partition(" = ")[0] for fact in lost}
    instead = sorted(fact for fact in today - release if fact.partition(" = ")[0] in places)
    assert not lost, "\n".join([f"{len(lost)} facts are lost:", *lost[:40], "In their place:", *instead[:40]])


@pytest.mark.parametrize(
    ("change", "lost"),
    [
        (lambda raw, run: raw.rename(f"{PREFIX}active", f"{PREFIX}open"), "active"),
        (lambda raw, run: raw.hdel(f"{PREFIX}run:{run}", "context"), "run:<one> context"),
        (lambda raw, run: replace(raw, f"{PREFIX}steps:{run}", "1", b"task:pay", b"job:pay"), "1 handler"),
        (lambda raw, run: replace(raw, f"{PREFIX}steps:{run}", "1", b'"since"', b'"from"'), "1 since"),
        (lambda raw, run: replace(raw, f"{PREFIX}run:{run}", "state", b'print":"', b'print":"0'), "fingerprint"),
        (lambda raw, run: raw.xtrim(raw.keys(f"{PREFIX}journal:*")[0], 0, approximate=False), "input 1 event"),
    ],
    ids=["key", "hash field", "handler", "record field", "fingerprint", "event"],
)
def test_the_comparison_allows_more_and_notices_less(site, change, lost):
    run = site.start(TODAY, "perdure", "enqueue", "pay", "--key", "one", "--json").json()["id"]
    before = dumps.read(site.raw, {"one": run})
    site.raw.set(f"{PREFIX}later", 1)
    site.raw.hset(f"{PREFIX}run:{run}", "later", 1)
    replace(site.raw, f"{PREFIX}steps:{run}", "1", b"{", b'{"later":1,')
    assert dumps.dropped(before, dumps.read(site.raw, {"one": run})) == []
    change(site.raw, run)
    assert any(lost in fact for fact in dumps.dropped(before, dumps.read(site.raw, {"one": run})))


def replace(raw, key, field, old, new):
    raw.hset(key, field, raw.hget(key, field).replace(old, new))


def test_the_rehearsal_replays_the_workflows_that_the_release_left(stores, release, tmp_path):
    shutil.copytree(stores.written(release).folder, tmp_path / "copy", ignore=shutil.ignore_patterns("process-*"))
    with Site(tmp_path / "copy") as site:
        same, changed = (
            site.start(TODAY, "perdure", "doctor", "releases.shop:app", "--json", **env)
            for env in ({}, {"CHANGED_ARGUMENT": "1"})
        )
        assert {hazard["outcome"] for hazard in same.json()["hazards"]} == {"wait"}  # in a queue that it lacks
        assert [each for each in same.json()["warnings"] if "run_" in each] == []
        (hazard,) = (each for each in changed.json(code=1)["hazards"] if each["outcome"] != "wait")
        assert (hazard["run_id"], hazard["outcome"]) == (stores.written(release).ids["back-off"], "park")
