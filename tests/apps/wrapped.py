"""The app of the fixture with a workspace and a harness's state."""

import pydantic_ai

from perdure import App, Context, tool
from perdure.harnesses import PydanticAI
from perdure.testing import fake_model
from perdure.workspaces import Virtual
from support import ledger
from support.harnesses import calling


def stamp() -> str:
    ledger.write("stamp")
    return "stamped"


@tool(replay="safe")
async def wait(ctx: Context):
    return await ctx.wait_for("go")


script = calling(
    [("stamp", {}), ("bash", {"command": "echo line >> log"})], [("wait", {})], [("read", {"path": "log"})]
)
agent = pydantic_ai.Agent(fake_model(script), tools=[stamp])
app = App([PydanticAI("wrapped", agent, tools=[wait], workspace=Virtual(seed={"log": "seed\n"}), builtins=True)])
