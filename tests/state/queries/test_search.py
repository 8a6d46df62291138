"""Finding runs by key, label, parent and tenant."""

import pytest

from perdure import Context, InvalidInput, tool
from perdure.ops.server import tokens


def ids(site, **filters):
    found, cursor = [], None
    while True:
        page = site.client.runs(limit=2, cursor=cursor, **filters)
        found += [info.id for info in page.runs]
        if (cursor := page.cursor) is None:
            return sorted(found)


@tool(replay="safe")
async def parent(ctx: Context, children: int = 0):
    return [item.run_id for item in await ctx.map("all", parent, [{}] * children)]


def fill(site):
    site.serve(tasks=[parent])
    runs = [
        site.client.enqueue("parent", {"children": 3}, key="one", labels={"plan": "pro", "a.b/c": "x=y é"}),
        site.client.enqueue("parent", labels={"plan": "pro"}, principal="ann", tenant="acme", session="s"),
        site.client.enqueue("parent", labels={"plan": "free"}, principal="acme"),
        site.client.enqueue("parent", principal="acme", tenant="other"),
        site.client.enqueue("parent", principal="acme", tenant="acme"),
    ]
    children, *_ = (run.result(30) for run in runs)
    return [run.id for run in runs], children


def check(site, runs, children):
    for filters, wanted in [
        ({"key": "one"}, runs[:1]),
        ({"key": "one", "session": "s"}, []),
        ({"key": "none"}, []),
        ({"labels": {"plan": "pro"}}, runs[:2]),
        ({"labels": {"plan": "pro", "a.b/c": "x=y é"}}, runs[:1]),
        ({"labels": {"plan": "pro"}, "session": "s", "status": "done"}, runs[1:2]),
        ({"labels": {"plan": "free"}, "principal": "ann"}, []),
        ({"tenant": "acme"}, [runs[1], runs[2], runs[4]]),
        ({"tenant": "ann"}, []),
        ({"parent": runs[0]}, children),
    ]:
        assert ids(site, **filters) == sorted(wanted), filters


def test_each_filter_and_their_mixes(both):
    runs, children = fill(both)
    check(both, runs, children)
    assert both.client.run(runs[1]).info().labels == {"plan": "pro"}


def test_archived_runs_are_found_and_erased_ones_leave_no_list(archive, site):
    runs, children = fill(site)
    site.admin.archive(idle=0)
    check(site, runs, children)
    for run in runs:
        site.admin.erase(session=site.client.run(run).info().session_id)
    assert site.cluster or site.raw.keys(site.key("runs_by", "*")) == []


def test_migrate_lists_the_runs_of_a_release_that_kept_no_such_lists(site):
    runs, children = fill(site)
    site.needs_one_server()
    site.raw.delete(*site.raw.keys(site.key("runs_by", "tenant:*")), *site.raw.keys(site.key("runs_by", "parent:*")))
    assert [site.admin.migrate().indexed for _ in range(2)] == [6, 0]
    check(site, runs, children)


def test_a_search_reads_only_the_runs_of_its_rarest_filter(site):
    site.needs_one_server()
    rare = site.client.enqueue("t", key="k", labels={"plan": "pro", "id": "7"}, tenant="acme")
    site.client.submit_many("t", [{}] * 600, batch="b", labels={"plan": "pro"})
    for filters in ({"key": "k"}, {"labels": {"plan": "pro", "id": "7"}}, {"tenant": "acme"}):
        site.raw.config_resetstat()
        assert ids(site, **filters) == [rare.id]
        assert site.raw.info("stats")["total_commands_processed"] < 60


@pytest.mark.parametrize(
    "labels", [["a"], {"a": 1}, {"a=b": "c"}, {"a": "x" * 257}, dict.fromkeys("abcdefghijklmnopq", "")]
)
def test_bad_labels_are_refused(memory, labels):
    for call in (lambda: memory.client.enqueue("t", labels=labels), lambda: memory.client.runs(labels=labels)):
        with pytest.raises(InvalidInput, match="label"):
            call()


def test_a_confined_token_finds_only_its_own_and_the_command_finds_all(site, tmp_path):
    ann, bob = (tokens.add(tmp_path / "tokens.toml", name, "produce", name, []) for name in ("ann", "bob"))
    api = site.api("--tokens", "tokens.toml")
    own, _ = (api.submit(token=token, key="k", task="t", labels={"plan": "a=b"})["id"] for token in (ann, bob))
    for filters in ({"key": "k"}, {"label": "plan=a=b"}):
        assert [run["id"] for run in api.every("/v1/runs", token=ann, **filters)] == [own]
    assert api.every("/v1/runs", token=bob, tenant="ann") == []
    api.ask("GET", "/v1/runs", token=ann, label="plan", status=422)
    api.submit(403, ann, task="t", priority=1)
    run = site.cli("enqueue", "t", "--label", "plan=a=b", "--priority", 3).out.strip()
    assert (site.cli("runs", "--label", "plan=a=b").out.count("run_") >= 3, site.client.run(run).info().priority) == (
        True,
        3,
    )
