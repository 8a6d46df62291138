"""One harness, named by HARNESS. With KILLING, each worker dies at the first stage that none has died at."""

import os
import signal

from perdure import App, Context, Done, NotDone, tool
from perdure.consumers.execution import fault_points
from perdure.workspaces import Sandbox
from support import ledger
from support.harnesses import KINDS


def find_pull_request(ctx: Context, title: str):
    return Done("PR 7") if any(each["key"] == ctx.idempotency_key for each in ledger.entries("pull")) else NotDone()


# The kill that follows the call before it may also come just after its own intent.
@tool(replay="never", reconcile=find_pull_request, settle=0, workspace=True)
def open_pull_request(ctx: Context, title: str):
    """Open a pull request with the workspace's changes."""
    ledger.write("pull", key=ctx.idempotency_key, notes=ctx.workspace.read("NOTES.md").decode())
    return "PR 7"


@tool(replay="safe")
async def wait_for_ci(ctx: Context):
    """Wait until CI has run."""
    return await ctx.wait_for("ci")


def die_once(point, lease, outcome):
    """When a step has acted, and when its outcome or its wait is stored."""
    is_request = lease.handler.startswith("agent:") and lease.step != "1"
    # A response that has arrived and is not yet stored is not finished, and would be asked for again.
    if point != "stored" and (point != "acted" or is_request or outcome == "waiting"):
        return
    if outcome == "not_done":
        return  # a call that was claimed just before a kill. Three more kills in a row would park the harness
    if os.environ["HARNESS"] == "langgraph" and len(lease.step) > 16:
        return  # a node's record, whose windows the drill tries at less cost
    if not any(each["at"] == [lease.step, point, outcome] for each in ledger.entries("killed")):
        ledger.write("killed", at=[lease.step, point, outcome])
        os.killpg(0, signal.SIGKILL)


if "KILLING" in os.environ:
    fault_points.hook = die_once

repository = Sandbox(seed={"README.md": "The teapot project\n"}, network="NETWORK" in os.environ)
app = App([KINDS[os.environ["HARNESS"]].make("coder", tools=[open_pull_request, wait_for_ci], workspace=repository)])
