import os

from perdure import Agent, App, Context, tool
from perdure.workspaces import Local, Sandbox, Virtual
from support import ledger


@tool(replay="safe", workspace=True)
async def append_line(ctx: Context):
    await ctx.workspace.run("echo line >> log.txt")
    ledger.write("appended")
    await ledger.await_gate()


SETUP = "mkdir -p deps; echo set up >> deps/log"
kinds = {
    "virtual": Virtual(seed=os.environ.get("SEED")),
    "sandbox": Sandbox(),
    "installing": Sandbox(ignore=["deps"], setup=SETUP),
    "local": Local(os.environ["TEST_FOLDER"]),
}
app = App(
    Agent(name, "openai-chat:scripted", workspace=workspace, builtins=True, tools=[append_line])
    for name, workspace in kinds.items()
)
