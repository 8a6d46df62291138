"""A worker serves what its machine can run, and the other steps wait for a worker that can run them."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest

from perdure import Agent, App, InvalidInput, MCPServer
from perdure.consumers.worker.startup import preload
from perdure.testing import fake_model
from perdure.workspaces import Virtual
from support import eventually, ledger

REFUSAL = "No permissions to create a new namespace"


@pytest.fixture
def broken(tmp_path):
    """A PATH whose bwrap fails as it does where user namespaces are off."""
    (folder := tmp_path / "bin").mkdir()
    (folder / "bwrap").write_text(f"#!/bin/sh\necho 'bwrap: {REFUSAL}' >&2\nexit 1\n")
    (folder / "bwrap").chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


def waits_for_a_coder(site, run):
    def is_explained():
        runs = [run.info(), *site.client.runs(parent=run.id).runs]
        return any("can run the agent coder" in (r.waits_for or "") and REFUSAL in r.waits_for for r in runs)

    eventually(is_explained, "the reason in the run's info")


def test_the_rest_is_served_and_the_steps_of_those_left_out_wait_for_an_able_worker(site, broken):
    ledger.open_gate()
    lacking = site.worker("--unknown-grace", 0, app="lacking", PATH=broken)
    coder, reviewer = (line for line in lacking.err.splitlines() if "left out" in line)
    assert "agent coder" in coder and REFUSAL in coder and "user namespaces" in coder
    assert "agent reviewer" in reviewer and "no program 'no-such-program'" in reviewer

    runs = [site.client.submit(agent, "go") for agent in ("coder", "manager", "front")]
    assert site.client.submit("clerk", "hi").result(30) == "hello"
    for run in runs:
        waits_for_a_coder(site, run)
    (worker,) = site.admin.status().workers
    assert list(worker.left_out) == ["coder", "reviewer"]
    assert (
        f"left out the agent coder. bubblewrap cannot make a container here (bwrap: {REFUSAL})"
        in site.cli("status").out
    )
    assert [REFUSAL in each for each in site.admin.doctor().warnings if "left out" in each] == [True, False]

    # A day later they are not parked, and are looked at only now and then.
    site.skip_time(86400)
    eventually(lambda: (step := runs[0].info().steps[0]).due and (step.due - step.since).total_seconds() >= 9)
    assert (runs[0].info().steps[0].attempts, site.admin.status().parked, ledger.count()) == (0, 0, 0)

    able = site.worker(app="lacking")
    site.skip_time(10)
    assert [run.result(30) for run in runs] == ["built in sandbox"] * 3
    assert [entry["parent"] for entry in ledger.entries()] == [able.pid] * 3


@pytest.mark.slow
def test_a_call_that_an_able_worker_left_behind_is_not_taken_over_by_one_that_lacks_a_sandbox(site, broken):
    first, run = site.worker("--lease", 1, app="lacking"), site.client.submit("coder", "go")
    site.worker("--lease", 1, "--unknown-grace", 0, app="lacking", PATH=broken)
    eventually(ledger.entries)
    first.signal_all(signal.SIGKILL)
    ledger.open_gate()
    waits_for_a_coder(site, run)
    assert [(step.name, step.attempts) for step in run.info().steps] == [("build", 1)]

    second = site.worker(app="lacking")
    assert run.result(40) == "built in sandbox"
    assert [entry["parent"] for entry in ledger.entries()] == [first.pid, second.pid]


@pytest.mark.slow
def test_a_burst_worker_ends_with_steps_that_it_must_leave(site, broken):
    coder, clerk = (site.client.submit(agent, "go") for agent in ("coder", "clerk"))
    site.cli("worker", "apps.lacking:app", "--burst", PATH=broken)
    assert clerk.result(0) == "hello"
    (step,) = coder.info().steps
    assert (step.status in ("queued", "waiting"), step.attempts) == (True, 0)  # its next turn may have come


@pytest.mark.parametrize(
    ("app", "said"),
    [
        ("only_coder", f"nothing that it can run. coder: bubblewrap .*{REFUSAL}"),
        ("misspelt", "Error: coder: Unknown model"),
    ],
)
def test_it_refuses_to_start_with_nothing_to_serve_or_a_mistake_in_the_app(site, broken, app, said):
    assert re.search(said, site.cli("worker", f"apps.lacking:{app}", code=1, PATH=broken).err)


@pytest.mark.slow
def test_so_it_does_for_a_useless_queue_or_a_missing_folder_and_where_no_other_worker_can_come(site, broken):
    for arguments, said in [
        (
            ["worker", "apps.lacking:app", "--queues", "reviews"],
            "nothing that it can run.* reviewer: There is no program",
        ),
        (["worker", "apps.lacking:no_folder"], "Error: clerk: The Local workspace"),
        (["run", "apps.lacking:app", "coder", "go"], "Error: coder: bubblewrap"),
        (["drill", "apps.lacking:app", "coder", "go"], "worker ended"),
    ]:
        assert re.search(said, site.cli(*arguments, code=1, PATH=broken).err)
    assert site.client.pending() == []


def test_an_agent_whose_extra_is_missing_is_left_out_and_its_mcp_server_is_not_started(memory, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "bashkit", None)
    server = MCPServer("files", command=["/bin/sh", "-c", "touch started"])
    notes = Agent("notes", fake_model(["no"]), workspace=Virtual(), tools=[server])
    memory.serve(agents=[notes, Agent("clerk", fake_model(["hello"]))])
    run = memory.client.submit("notes", "go")
    assert memory.client.submit("clerk", "hi").result(30) == "hello"
    assert "'virtual' extra" in memory.reaches(run, "waiting").waits_for
    assert (caplog.text.count("left out"), Path("started").exists()) == (1, False)


@pytest.mark.parametrize(
    ("module", "make", "said"),
    [
        (
            "perdure.consumers.mcp.client",
            lambda: Agent("a", "test", tools=[MCPServer("s", command=["s"])]),
            "'mcp' extra",
        ),
        ("pydantic_ai.providers.groq", lambda: Agent("a", "groq:model"), "'groq' extra"),
    ],
)
def test_so_is_one_that_lacks_the_library_of_its_model_or_its_servers(monkeypatch, module, make, said):
    monkeypatch.setitem(sys.modules, module, None)
    preload(app := App([make(), Agent("clerk", "test")]))
    assert [(name, said in why) for name, why in app.__perdure__.left_out.items()] == [("a", True)]
    with pytest.raises(InvalidInput, match=said):
        preload(App([make()]))
