"""Each way to write a callable, in each role."""

from apps.callables import EVERY, KINDS
from perdure import Context, ToolError, tool
from support import eventually


def test_each_kind_works_as_a_task_and_as_a_step(site):
    @tool(replay="safe")
    async def flow(ctx: Context):
        return {
            name: await ctx.step(name, function, 2) for name, (function, _) in EVERY.items() if name != "model_class"
        }

    site.serve(tasks=[flow, *(tool(function, name=name) for name, (function, _) in EVERY.items())])
    expected = {name: result for name, (_, result) in EVERY.items()}
    runs = {name: site.client.enqueue(name, {"x": 2}) for name in EVERY}
    assert {name: run.result(30) for name, run in runs.items()} == expected
    del expected["model_class"]  # it takes keywords only
    assert site.client.enqueue("flow").result(30) == expected


def test_each_kind_works_as_an_approval_and_as_a_compensation(site):
    @tool(replay="safe")
    async def flow(ctx: Context):
        for name in KINDS:
            await ctx.call(name, f"undo_{name}", {"x": 2})
        raise ToolError("no")

    asking = [tool(lambda x: x, name=name, approval=function) for name, function in KINDS.items()]
    undone = [tool(lambda x: x, name=f"undo_{name}", compensate=function) for name, function in KINDS.items()]
    site.serve(tasks=[flow, *asking, *undone])
    for name in KINDS:
        site.client.enqueue(name, {"x": 2})
    eventually(lambda: len(site.client.approvals()) == len(KINDS))
    run = site.client.enqueue("flow")
    site.reaches(run, "failed")
    results = [entry.data for entry in site.events(run, "marker") if entry.step.startswith("undo")]
    assert results == [3] * len(KINDS)
