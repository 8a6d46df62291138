"""An unmodified agent of the OpenAI Agents SDK. The library is not loaded by this module."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Unpack

from perdure.consumers.definitions.context import Context
from perdure.consumers.harnesses.base import UNLISTED_TOOL, HarnessOptions, approval_of
from perdure.consumers.harnesses.turn import Harness, Turn
from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput

if TYPE_CHECKING:
    import agents

_RUN_OPTIONS = ("run_config", "hooks", "error_handlers")


class OpenAIAgents(Harness):
    """Each model request and tool call is a step. The agent's tools are `never`, unless `replay=` says otherwise.

    Args:
        context: A function of perdure's context that gives the agent's. By default that is `ctx.deps`.
        run_options: `run_config`, `hooks` and `error_handlers`, for `Runner.run`.
        require_finish_reason: As for `Agent`.
    """

    def __init__(
        self,
        name: str,
        agent: "agents.Agent[Any]",
        *,
        context: Callable[[Context], Any] | None = None,
        run_options: Mapping[str, Any] | None = None,
        require_finish_reason: bool = True,
        **options: Unpack[HarnessOptions],
    ) -> None:
        try:
            from perdure.consumers.harnesses.openai_agents.graph import Agent, tool_names
        except ImportError as error:
            raise InvalidInput(
                f"OpenAIAgents needs the OpenAI Agents SDK ({error}). Install perdure with its 'openai-agents' extra, "
                "and name no module of your own `agents`."
            ) from None
        super().__init__(name, **options)
        if not isinstance(agent, Agent):
            raise InvalidInput(f"The agent of {name} is {checks.brief(agent)}: pass an agents.Agent.")
        if context is not None and not callable(context):
            raise InvalidInput(
                f"context= of {name} is {checks.brief(context)}: pass a function, such as lambda ctx: ...."
            )
        if not isinstance(run_options, Mapping | None):
            raise InvalidInput(f"run_options= of {name} is {checks.brief(run_options)}: pass a mapping.")
        self.agent, self.context, self.run_options = agent, context, dict(run_options or {})
        self.require_finish_reason = require_finish_reason
        if others := [option for option in self.run_options if option not in _RUN_OPTIONS]:
            raise InvalidInput(
                f"run_options= of {name} has {checks.brief(others[0])}, and takes only {', '.join(_RUN_OPTIONS)}. "
                "perdure keeps the conversation, and context= and max_turns= are options of the harness."
            )
        self._adopt(*tool_names(agent))
        self._approvals[UNLISTED_TOOL] = approval_of(UNLISTED_TOOL)

    async def run(self, turn: Turn) -> Any:
        from perdure.consumers.harnesses.openai_agents import run

        return await run.run(self, self.agent, turn, self.context, self.run_options, self.require_finish_reason)

    def _check(self) -> None:
        from perdure.consumers.harnesses.openai_agents import run

        super()._check()
        run.prepare()
