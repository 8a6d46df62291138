"""The one test that every harness passes, with its real program."""

import itertools
import json
from collections import Counter

import pytest

from support import eventually, ledger
from support.harnesses import KINDS, PROGRAMS, calling


@pytest.mark.timeout(400)
@pytest.mark.parametrize("name", ["pydantic-ai", "langgraph", "openai-agents", "claude-agent-sdk", *PROGRAMS])
def test_a_harness_goes_on_from_a_kill_at_every_stage_on_an_empty_disk(site, name):
    kind = KINDS[name]
    model = site.model(
        calling(
            [kind.shell("cat README.md")],
            [kind.shell("echo reviewed >> NOTES.md"), kind.tool("open_pull_request", title="Notes")],
            [kind.tool("wait_for_ci")],
        )
    )
    run = site.client.submit("coder", "Review the repository.", session="s")
    for number in itertools.count():
        (disk := site.folder / f"disk-{number}").mkdir()
        env = {"HARNESS": name, "KILLING": "1", "TMPDIR": str(disk), "HOME": str(disk)}
        worker = site.start("worker", "apps.coders:app", "--processes", 1, "--lease", 1, **env)

        def is_over(worker=worker):
            info = run.info()
            if [step.status for step in info.steps] == ["waiting"] * 2 and "'ci'" in info.steps[1].waits_for:
                run.signal("ci", "CI passed", key="once")
            return worker.code is not None or info.status in ("done", "failed", "parked", "uncertain")

        eventually(is_over, timeout=90)
        if run.status() in ("done", "failed", "parked", "uncertain"):
            break
        assert ledger.count("killed") == number + 1, worker.err

    read, _, opened, waited = json.loads(run.result(0))
    assert ("The teapot project" in read, "PR 7" in opened, "CI passed" in waited) == (True, True, True)
    assert site.client.session("s").files()["NOTES.md"] == b"reviewed\n"
    assert [each["notes"] for each in ledger.entries("pull")] == ["reviewed\n"]
    assert Counter(request.turn for request in model.requests) == dict.fromkeys(range(4), 1)
    assert {request.prompt.strip() for request in model.requests} == {"Review the repository."}
    calls, requests = ["1.r1c1", "1.r2c1", "1.r2c2", "1.r3c1"], ["1.r1", "1.r2", "1.r3", "1.r4"]
    stages = {(step, "acted", "done") for step in [*calls, "1"]} | {
        (step, "stored", "done") for step in calls + requests
    }
    stages |= {("1.r3c1", "stored", "waiting"), ("1", "stored", "waiting")}
    assert stages <= {tuple(each["at"]) for each in ledger.entries("killed")}
