"""A large seed is stored once, and lasts exactly as long as a session needs it."""

import io
import json
import random
import signal
from pathlib import Path

import pytest

from perdure import InvalidInput
from perdure.producers.background import wait
from perdure.state.lifecycle import erasure
from perdure.state.partitions import seeds
from perdure.state.queries.snapshots import Located
from perdure.state.queries.volumes import SeedRef
from perdure.testing import Reply
from perdure.workspaces import Git, Sandbox, Virtual
from support import eventually
from support.repositories import commit
from support.stores import keys_with
from support.workspaces import bash, read, serve, write

LARGE = random.Random(1).randbytes(300_000)
SEED = {"large": LARGE, "note": "seed"}


def used(site):
    servers = [node.raw for node in site.cluster.primaries] if site.cluster else [site.raw]
    return sum(server.memory_usage(key, samples=0) or 0 for server in servers for key in server.scan_iter())


def copies(site):
    return used(site) // 400_000


def exported(site, **what):
    site.admin.export(file := io.BytesIO(), **what)
    return [json.loads(line) for line in file.getvalue().splitlines()]


def import_lines(site, lines):
    return site.admin.import_(io.BytesIO("\n".join(map(json.dumps, lines)).encode()))


def test_sessions_and_forks_share_one_copy_which_goes_with_the_last_of_them(site):
    do = serve(site, Virtual(seed=SEED))
    for session in "abc":
        do(write("note", session), session=session)
    fork = site.client.session("c").fork("f")
    assert copies(site) == 1
    for session in "abc":
        site.admin.erase(session=session, keep_forks=True)
    assert fork.files() == {"large": LARGE, "note": b"c"}
    site.admin.erase(session="f")
    assert (copies(site), site.raw.keys("*seed*")) == (0, [])
    assert (do(read("note")), site.client.session("s").files()["large"]) == (["seed"], LARGE)


def test_retention_keeps_a_seed_until_its_last_session_expires(site):
    do = serve(site, Virtual(seed=SEED))
    do(read("note"), session="old")
    site.admin.set_retention(10_000)
    site.skip_time(20_000)
    eventually(lambda: copies(site) == 0)
    assert site.client.session("old").files() == {}


def test_a_seed_goes_through_the_archive_and_an_export(archive, site, elsewhere):
    commit("app", SEED)
    do = serve(site, Virtual(seed=Git("app")))
    for session in "ab":
        do(write("note", session), session=session)
    site.stack.close()
    site.admin.archive(idle=0)
    assert copies(site) == 0
    assert [line["type"] for line in exported(site, all=True)].count("seed") == 1
    for session in "ab":
        assert import_lines(elsewhere, exported(site, session=session)).sessions == 1
    for client in (site.client, elsewhere.client):
        assert [client.session(each).files() for each in "ab"] == [
            {"large": LARGE, "note": each} for each in (b"a", b"b")
        ]
    site.admin.archive(idle=0)
    site.admin.erase(session="a")
    assert archive.holds('"large"')
    site.admin.erase(session="b")
    assert not archive.holds('"large"')
    elsewhere.admin.erase(session="a")
    assert elsewhere.client.session("b").files()["large"] == LARGE


def test_an_export_with_a_missing_or_altered_seed_is_refused(site, elsewhere):
    serve(site, Virtual(seed=SEED))(read("note"))
    header, seed, *rest = exported(site, all=True)
    with pytest.raises(InvalidInput, match="seed is missing"):
        import_lines(elsewhere, [header, *rest])
    seed["files"]["changed"][1][0] = "renamed"
    with pytest.raises(InvalidInput, match=r"[Ll]ine 2.*does not match its hash"):
        import_lines(elsewhere, [header, seed, *rest])


def test_a_seed_whose_user_died_before_naming_it_goes_once_the_user_has_had_its_time(site):
    async def store_and_die():
        user = Located(site.client.__perdure__.pipelines.first, "0" * 32)
        await seeds.store(user, SeedRef("1" * 32, "1" * 32), lambda _: _as_change(LARGE))

    async def _as_change(data):
        return data.hex()

    async def review():
        await erasure.remove_unused_seeds(site.client.__perdure__.pipelines.home_of("1" * 32))

    wait(store_and_die())
    wait(review())
    assert copies(site) == 1
    site.skip_time(601)
    wait(review())
    assert copies(site) == 0


@pytest.mark.slow
def test_a_seed_is_encrypted_and_takes_a_new_key(site):
    old, new = (site.cli("encryption", "new-key").out.strip() for _ in range(2))
    Path("seed").mkdir()
    Path("seed/telltale").write_bytes(LARGE)
    site.model(lambda request: request.results[-1] if request.turn else Reply(calls=[bash("wc -c < telltale")]))
    for keys, session in ((old, "s"), (new, "t")):
        env = {"PERDURE_ENCRYPTION_KEYS": keys}
        worker = site.worker("--processes", 1, app="workspaces", SEED="seed", **env)
        assert site.cli("submit", "virtual", "go", "--session", session, "--wait", **env).out.strip() == "300000"
        worker.signal(signal.SIGTERM)
        worker.wait()
        assert (keys_with(site.raw, "telltale"), copies(site)) == ([], 1)
        site.cli("encryption", "rotate", PERDURE_ENCRYPTION_KEYS=f"{new},{old}")
    site.is_unchecked = True
    site.cli("doctor", **env)


@pytest.mark.slow
def test_a_small_edit_to_a_large_repository_costs_a_session_little(site):
    chance = random.Random(2)
    commit("app", {f"src/{n // 50}/{n}.txt": chance.randbytes(5000).hex() for n in range(3000)})
    work = bash("git status --short; echo more >> src/7/350.txt; git commit -qam Edit; git status --short")
    serve(site, Sandbox(seed=Git("app")))(work, session="first")
    site.stack.close()
    before = used(site)
    assert serve(site, Sandbox(seed=Git("app")))(work, bash("git diff --stat HEAD~ | wc -l")) == ["[No output.]", "2\n"]
    assert (before > 30_000_000, used(site) - before < 200_000) == (True, True)
