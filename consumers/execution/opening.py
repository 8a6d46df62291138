"""Open a step's workspace. The first step of a session may have to fetch its seed."""

import time
from functools import partial

from perdure.consumers.definitions.context import Context
from perdure.consumers.definitions.retry import is_transient, try_later
from perdure.consumers.errors import ToolError, Transient
from perdure.consumers.execution.function_attempt import FunctionAttempt
from perdure.consumers.workspaces.base import Files, NoSeed, Opening, Workspace
from perdure.consumers.workspaces.tree_files import TreeFiles
from perdure.state import commands
from perdure.state.common.redaction import error_text
from perdure.state.model.outcomes import BackOff, Fail, Outcome

_OURS = (ToolError, Transient)
_SPARE_SECONDS = 1.0
"""A step may be this much later than its deadline."""


class NotOpened(Exception):
    """The step has not started, and ends with this outcome."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


async def open_workspace(attempt: FunctionAttempt, workspace: Workspace) -> Files:
    runtime, lease, tool, started = attempt.runtime, attempt.lease, attempt.tool, time.monotonic()
    context = Context(lease, runtime.deps, attempt.output)
    is_held = partial(runtime.pipeline.run, commands.worker.still_held(lease))
    try:
        files = await workspace.__perdure__.open(
            Opening(runtime.volumes, runtime.scratch, lease.session, context, is_held, tool.timeout)
        )
    except NoSeed as error:
        cause = error.__cause__ or error
        why = f"its workspace's seed could not be fetched: {error_text(cause, named=not isinstance(cause, _OURS))}"
        if isinstance(cause, Transient) or is_transient(tool.retry, cause):
            raise NotOpened(try_later(tool.retry, lease.failures, why, "")) from None
        raise NotOpened(Fail("failed", why, "", park_as="environment")) from None
    if isinstance(files, TreeFiles) and files.is_newly_seeded and time.monotonic() - started > _SPARE_SECONDS:
        raise NotOpened(
            BackOff("unstarted", "it fetched its workspace's seed, and starts with its whole time", counted=0)
        )
    return files
