"""Workspaces through crashes, forks, the archive, export and erasure."""

import io
import json
import os
import secrets
import signal
from pathlib import Path

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure import InvalidInput
from perdure.state.model import trees
from perdure.state.model.trees import FOLDER, Node
from perdure.testing import Reply
from support import eventually, ledger
from support.processes import running
from support.stores import keys_with


def worker(site, disk):
    """Each has an empty disk of its own."""
    (site.folder / disk).mkdir()
    return site.worker("--processes", 1, "--lease", 1, app="workspaces", TMPDIR=str(site.folder / disk))


@pytest.mark.parametrize("agent", ["virtual", "sandbox"])
def test_a_cut_call_has_changed_nothing_and_another_host_goes_on(site, agent):
    calls = [("bash", {"command": "echo first > log.txt"}), ("append_line", {}), ("bash", {"command": "cat log.txt"})]
    site.model(lambda request: Reply(calls=[calls[request.turn]]) if request.turn < 3 else request.results[-1])
    first, run = worker(site, "one"), site.client.submit(agent, "go", session="s")
    eventually(ledger.entries)
    first.kill()
    assert site.client.session("s").files() == {"log.txt": b"first\n"}
    ledger.open_gate()
    worker(site, "two")
    assert (run.result(30), ledger.count()) == ("first\nline\n", 2)


@pytest.mark.parametrize("agent", ["sandbox", "local"])
@pytest.mark.parametrize("whole_worker", [True, False])
def test_commands_end_when_their_worker_dies(site, agent, whole_worker):
    seconds = f"600.{secrets.randbelow(10**9)}"
    command = f"touch made; (setsid sleep {seconds} &); sleep {seconds}"
    site.model(lambda request: request.results[-1] if request.turn else Reply(calls=[("bash", {"command": command})]))
    started, run = worker(site, "disk"), site.client.submit(agent, "go")
    sleepers = eventually(lambda: len(found := running(["sleep", seconds])) == 2 and found)
    disks = list((site.folder / "disk").glob("perdure-disks-*"))
    if whole_worker:
        started.kill()
    else:
        os.kill(started.children()[0].pid, signal.SIGKILL)
    if agent == "local" and not whole_worker:
        eventually(lambda: disks and not any(map(Path.exists, disks)), "the dead process's disks to be swept")
    assert psutil.wait_procs(sleepers, timeout=20)[1] == []
    if agent == "local" and not whole_worker:
        assert "is uncertain" in run.result(30)


def test_forks_the_archive_export_and_erasure_cover_files(archive, site, elsewhere):
    site.model(lambda request: "ok" if request.turn else Reply(calls=[("bash", {"command": request.prompt})]))
    started, session = worker(site, "disk"), site.client.session("s")
    large = secrets.token_bytes(100_000)
    session.write_files({"large": large})
    first = site.client.submit("sandbox", "echo one > telltale", session="s")
    site.client.submit("sandbox", "echo two > telltale", session="s").result(30)
    fork = session.fork("f", at=first.id)
    site.client.submit("sandbox", "echo more >> telltale", session="f").result(30)
    started.signal(signal.SIGTERM)
    assert (started.wait().code, os.listdir("disk")) == (0, [])

    assert site.admin.archive(idle=0) == 2
    site.admin.export(file := io.BytesIO(), all=True)
    elsewhere.admin.import_(io.BytesIO(file.getvalue()))
    for client in (site.client, elsewhere.client):
        assert client.session("s").files() == {"large": large, "telltale": b"two\n"}
        assert client.session("f").files() == {"large": large, "telltale": b"one\nmore\n"}
    site.admin.erase(session="s")
    assert (session.files(), fork.files(), keys_with(site.raw, "telltale"), archive.holds("telltale")) == (
        {},
        {},
        [],
        False,
    )


@pytest.mark.parametrize(
    "tree",
    [
        {"../out": Node("file")},
        {"/etc/out": Node("file")},
        {"a/./b": Node("file")},
        {"link": Node("link", b"/etc"), "link/out": Node("file")},
        {"setuid": Node("file", b"", 0o4755)},
        {"link": Node("link", b"a\0")},
    ],
)
def test_an_export_whose_entries_lead_out_is_refused(site, elsewhere, tree):
    site.client.session("s").write_files({"a": "b"})
    site.admin.export(file := io.BytesIO(), all=True)
    lines = [json.loads(line) for line in file.getvalue().splitlines()]
    lines[2]["data"] = trees.difference({}, tree)
    with pytest.raises(InvalidInput, match=r"[Ll]ine 3.*stored"):
        elsewhere.admin.import_(io.BytesIO("\n".join(map(json.dumps, lines)).encode()))


def test_storage_grows_with_what_changed_and_a_cold_read_stays_short(site):
    session, log = site.client.session("s"), secrets.token_bytes(1_000_000)
    for _ in range(20):
        session.write_files({"log": (log := log + b"one more line\n")})
    assert sum(site.raw.memory_usage(key, samples=0) for key in site.raw.scan_iter()) < 2_000_000
    for _ in range(12):
        session.write_files({"log": (log := secrets.token_bytes(500_000))})
    events = [json.loads(fields[b"event"]) for _, fields in site.raw.xrange(site.raw.keys("*:journal:*")[0])]
    assert (session.files(), any("previous" not in event for event in events[-6:])) == ({"log": log}, True)


_contents = st.lists(st.sampled_from([b"a" * 1024, b"b" * 700, b"\0" * 500, b"c"]), max_size=6).map(b"".join)
_trees = st.dictionaries(
    st.sampled_from("abc"),
    st.just(FOLDER)
    | st.just(Node("link", b"a"))
    | st.builds(Node, st.just("file"), _contents, st.just(0o644), st.just(1)),
)


@settings(deadline=None, database=None)
@given(_trees, _trees)
def test_a_change_turns_one_tree_into_the_other(old, new):
    trees.apply(tree := dict(old), json.loads(json.dumps(trees.difference(old, new))))
    assert tree == new
