"""An unmodified LangGraph graph. The library is not loaded by this module."""

from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any, Unpack

from perdure.consumers.definitions.context import Context
from perdure.consumers.harnesses.base import HarnessOptions
from perdure.consumers.harnesses.turn import Harness, Turn
from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput


class LangGraph(Harness):
    """Each node, request and tool call is a step. Tools are `never` and nodes `safe`, unless `replay=` names them.

    Args:
        graph: A `StateGraph`, compiled or not. With `tools=`, a function that builds one from those tools.
        input: A function of the `Turn` that gives the graph's input. By default the prompt is added to `messages`.
        output: A function of the graph's output that gives the answer.
        context: A function of the context that gives the graph's runtime context. By default that is `ctx.deps`.
        config: The graph's config, or a function of the context that gives it.
        require_finish_reason: As for `Agent`.
    """

    def __init__(
        self,
        name: str,
        graph: Any,
        *,
        input: Callable[[Turn], Any] | None = None,
        output: Callable[[Any], Any] | None = None,
        context: Callable[[Context], Any] | None = None,
        config: Mapping[str, Any] | Callable[[Context], Any] | None = None,
        require_finish_reason: bool = True,
        **options: Unpack[HarnessOptions],
    ) -> None:
        if find_spec("langgraph") is None:
            raise InvalidInput("LangGraph needs its library: install perdure with its 'langgraph' extra.")
        from perdure.consumers.harnesses.langgraph import run

        super().__init__(name, **options)
        for option, value in (("input", input), ("output", output), ("context", context)):
            if value is not None and not callable(value):
                raise InvalidInput(f"{option}= of {name} is {checks.brief(value)}: pass a function.")
        if not (config is None or isinstance(config, Mapping) or callable(config)):
            raise InvalidInput(f"config= of {name} is {checks.brief(config)}: pass a mapping, or a function.")
        self._runner = run.Runner(self, graph, input, output, context, config, require_finish_reason)

    async def run(self, turn: Turn) -> Any:
        return await self._runner.run(turn)
