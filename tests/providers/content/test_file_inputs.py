"""A `File` is no task's input."""

from perdure import Context, File, tool
from support.pictures import SMALL


@tool(replay="safe")
def draw():
    return SMALL


@tool(replay="safe")
def measure(file: File):
    return len(file.data)


@tool(replay="safe")
async def pass_on(ctx: Context):
    return await ctx.call("measure", measure, {"file": await ctx.call("draw", draw, {})})


def test_a_workflow_that_passes_a_file_to_a_task_is_told_where_files_may_go(site):
    site.serve(tasks=[draw, measure, pass_on])
    site.reaches(run := site.client.enqueue("pass_on"), "parked")
    assert "A File goes only in a prompt or a result. After a fix" in run.info().waits_for
