"""An unmodified Pydantic AI agent. The library is not loaded by this module."""

import copy
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Unpack

from perdure.consumers.definitions.context import Context
from perdure.consumers.harnesses.base import HarnessOptions
from perdure.consumers.harnesses.turn import Harness, Turn
from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput

if TYPE_CHECKING:
    from pydantic_ai import Agent


class PydanticAI(Harness):
    """Each model request and tool call is a step. The agent's tools are `never`, unless `replay=` says otherwise.

    Args:
        deps: A function of the context that gives the agent's deps. By default they are `ctx.deps`.
        run_options: More keywords for `agent.run`, such as `usage_limits`.
        require_finish_reason: As for `Agent`.
    """

    def __init__(
        self,
        name: str,
        agent: "Agent[Any, Any]",
        *,
        deps: Callable[[Context], Any] | None = None,
        run_options: Mapping[str, Any] | None = None,
        require_finish_reason: bool = True,
        **options: Unpack[HarnessOptions],
    ) -> None:
        from perdure.consumers.harnesses.pydantic_ai import run

        super().__init__(name, **options)
        if not isinstance(agent, run.Agent):
            raise InvalidInput(f"The agent of {name} is {checks.brief(agent)}: pass a pydantic_ai.Agent.")
        if deps is not None and not callable(deps):
            raise InvalidInput(f"deps= of {name} is {checks.brief(deps)}: pass a function, such as lambda ctx: ....")
        self.agent, self.deps, self.run_options = copy.copy(agent), deps, dict(run_options or {})
        self.require_finish_reason = require_finish_reason
        self._adopt(*run.prepare(self.agent, name, require_finish_reason))

    async def run(self, turn: Turn) -> Any:
        from perdure.consumers.harnesses.pydantic_ai import run

        return await run.run(self, self.agent, turn, self.deps, dict(self.run_options), self.require_finish_reason)
