"""The Redis commands of ordinary work. Measure a change with `make bench` before you raise a count for it."""

from collections import defaultdict

import pytest

from perdure import Agent, Context, tool
from perdure.consumers.execution.output import OutputWriter
from perdure.testing import Reply, fake_model
from support.counting import watched


async def nothing():
    return None


@tool(replay="safe")
async def workflow(ctx: Context):
    for number in range(10):
        await ctx.step(str(number), nothing)


def ask(request):
    return Reply(calls=[("nothing", {})]) if request.turn < 2 else "done"


def commands_by_script(site, start):
    """Of the cheapest of several runs, since timers and first uses add calls to some."""
    found = []
    for _ in range(5):
        with watched(site) as seen:
            start().result(30)
        counts = defaultdict(list)
        for script, commands in seen.runs:
            # Heartbeats, idle claims and the client's polls depend on how long the run takes.
            if commands["XADD"] or (script.startswith(("nested.", "worker.")) and script != "worker.claim"):
                counts[script].append(commands.total())
        found.append(counts)
    cheapest = min(found[1:], key=lambda counts: sum(map(sum, counts.values())))
    return {script: (len(counts), sum(counts)) for script, counts in cheapest.items()}


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("nothing", {"client.submit": (1, 21), "worker.claim": (1, 21), "worker.commit": (1, 21)}),
        (
            "workflow",
            {"client.submit": (1, 21), "worker.claim": (1, 22), "nested.step": (10, 120), "worker.commit": (11, 124)},
        ),
        ("agent", {"client.submit": (1, 23), "worker.claim": (1, 22), "worker.commit": (5, 119)}),
    ],
)
def test_calls_and_commands_do_not_creep_up(site, monkeypatch, name, most):
    # Whether a quick answer's live text is stored before its marker, which then deletes it, depends on the load.
    monkeypatch.setattr(OutputWriter, "activate", lambda *_: None)
    site.serve(agents=[Agent("agent", fake_model(ask), tools=[nothing])], tasks=[nothing, workflow])
    client = site.client
    found = commands_by_script(site, lambda: client.submit(name, "Go.") if name == "agent" else client.enqueue(name))
    assert found.keys() == most.keys()
    for script, (calls, commands) in found.items():
        assert calls == most[script][0] and commands <= most[script][1], found
