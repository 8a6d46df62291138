"""Agents that need a Sandbox, beside those that need nothing. They share the default queue."""

import os

from perdure import Agent, App, Context, tool
from perdure.harnesses import Codex
from perdure.testing import Reply, fake_model
from perdure.workspaces import Local, Sandbox
from support import ledger


def calling(name, **arguments):
    return fake_model(lambda request: request.results[-1] if request.results else Reply(calls=[(name, arguments)]))


@tool(replay="safe", workspace=True)
async def build(ctx: Context):
    ledger.write("started", parent=os.getppid())
    await ledger.await_gate()
    return (await ctx.workspace.run("echo $HOSTNAME")).output.strip()


def code(request):
    """After a handoff the first result is that of the transfer."""
    built = [result for result in request.results if "conversation" not in result]
    return f"built in {built[0]}" if built else Reply(calls=[("build", {})])


coder = Agent("coder", fake_model(code), workspace=Sandbox(), tools=[build])
app = App(
    [
        coder,
        Codex("reviewer", workspace=Local("."), program="no-such-program", api_key="dummy", queue="reviews"),
        Agent("clerk", fake_model(["hello"])),
        Agent("manager", calling("coder", prompt="go"), tools=[coder]),
        Agent("front", calling("transfer_to_coder"), handoffs=[coder]),
    ]
)
only_coder = App([coder], on={"finished": tool(lambda notice: None, name="tell")})
misspelt = App([Agent("coder", "nobody:model", workspace=Sandbox()), Agent("clerk", fake_model(["hello"]))])
no_folder = App([coder, Agent("clerk", fake_model(["hello"]), workspace=Local("missing"))])
