"""A coding agent on a repository. With DIE_AFTER_PUSH, the worker dies before the push's result is stored."""

import os
import shutil
import signal
from pathlib import Path

from perdure import App, Context, tool
from perdure.harnesses import ClaudeCode
from perdure.workspaces import Git, Sandbox
from support import ledger

git = Git(lambda ctx: ctx.metadata["repository"], ref="main", credential=lambda ctx: os.environ["GIT_TOKEN"])


@tool(workspace=True, replay="safe")
async def check(ctx: Context):
    """Run the tests."""
    return (await ctx.workspace.run("npm test; cat node_modules/.origin")).output


@tool(approval=True, replay="safe", workspace=True)
async def push(ctx: Context, branch: str):
    """Push the commits."""
    commit = await git.push(ctx, branch)
    ledger.write("tried to push")
    if "DIE_AFTER_PUSH" in os.environ:
        os.killpg(0, signal.SIGKILL)
    return commit


node, npm = (Path(shutil.which(name)).resolve() for name in ("node", "npm"))
launchers = Path(os.environ["TMPDIR"], "bin")
launchers.mkdir(exist_ok=True)
(launchers / "npm").symlink_to(f"/opt/npm/bin/{npm.name}")
workspace = Sandbox(
    seed=git,
    setup="npm install",
    network=[os.environ["PACKAGES"]],
    mounts={"/opt/node/node": node, "/opt/npm": npm.parents[1], "/opt/bin": launchers},
    env={
        "PATH": "/opt/bin:/opt/node:/usr/bin:/bin",
        "npm_config_audit": "false",
        "npm_config_update_notifier": "false",
    },
)
app = App([ClaudeCode("coder", tools=[check, push], workspace=workspace)])
