"""What `doctor` calls a problem, what a warning, and what it says that it could not check."""

import re

import pytest

from perdure import Admin, App, Context, tool
from support.server import RedisServer


@pytest.mark.parametrize(
    ("settings", "problem", "warning"),
    [
        ([], None, None),
        (["--maxmemory-policy", "allkeys-lru"], "allkeys-lru", None),
        (["--appendonly", "no"], None, "no AOF"),
        (["--appendfsync", "everysec"], None, "does not sync every write"),
        (["--no-appendfsync-on-rewrite", "yes"], None, "while it rewrites"),
        (["--rename-command", "CONFIG", ""], None, "refuses CONFIG, so whether it syncs every write was not checked"),
        (["--rename-command", "INFO", ""], None, "AOF and syncing were not checked"),
    ],
)
def test_each_setting_is_a_problem_a_warning_or_said_to_be_unchecked(tmp_path, settings, problem, warning):
    with RedisServer(tmp_path / "redis", *settings) as server, Admin(server.url) as admin:
        found = admin.doctor()
    for lines, expected in ((found.problems, problem), (found.warnings, warning)):
        assert [bool(re.search(expected or "$^", line)) for line in lines] == [True] * bool(expected)


def test_code_that_would_park_a_run_is_a_problem(memory):
    memory.client.enqueue("gone")
    assert memory.admin.doctor(App()).problems == ["Deploying this code would stop 1 of the stored runs or sessions."]


def test_a_workflow_that_cannot_be_replayed_is_said_to_be_unchecked(memory):
    @tool(replay="safe")
    async def order(ctx: Context):
        await ctx.wait_for("go")

    with memory.serve(tasks=[order]):
        memory.reaches(run := memory.client.enqueue("order"), "waiting")
    assert memory.admin.doctor(App(tasks=[order])).warnings == []
    found = memory.admin.doctor(App(tasks=[tool(lambda: None, name="order", replay="safe")]))
    assert (found.problems, [each.partition(":")[0] for each in found.warnings]) == (
        [],
        [f"Run {run.id} was not checked"],
    )
