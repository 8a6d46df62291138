"""One run of a Pydantic AI agent: its history, perdure's tools and approvals, and its answer."""

from typing import Any

from perdure.consumers.llm import models  # first, because it quietens pydantic-ai

# isort: split
from pydantic_ai import Agent as Agent
from pydantic_ai import ModelRetry, RunContext, capture_run_messages
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import FallbackExceptionGroup, ModelAPIError, UserError
from pydantic_ai.models import Model
from pydantic_ai.output import OutputContext
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset

from perdure.consumers.definitions.hooks import ask
from perdure.consumers.harnesses.attempts import WrongSurroundings
from perdure.consumers.harnesses.pydantic_ai import history
from perdure.consumers.harnesses.pydantic_ai.tools import Approvals, PerdureTools, StoredCalls
from perdure.consumers.harnesses.pydantic_ai.units import Durability, NothingToAdd, Units, current_units
from perdure.consumers.harnesses.turn import Harness, Turn
from perdure.consumers.llm import conversation
from perdure.state.common.errors import InvalidInput
from perdure.state.common.redaction import error_text


def prepare(agent: Agent[Any, Any], name: str, require_finish_reason: bool) -> tuple[list[str], bool]:
    """Returns the names of the agent's tools, and whether it can have no others."""
    if require_finish_reason and isinstance(agent.model, Model):
        agent.model = models.requiring_finish_reason(agent.model)
    leaves: list[AbstractToolset[Any]] = []
    for toolset in agent.toolsets:
        toolset.apply(leaves.append)
    for number, leaf in enumerate(leaves):
        if not any(kind.__name__ in ("FunctionToolset", "MCPToolset", "DynamicToolset") for kind in type(leaf).__mro__):
            if not type(leaf).__module__.startswith("pydantic_ai"):
                raise InvalidInput(
                    f"Pydantic AI cannot make the calls of {type(leaf).__name__} in {name} durable, so they would be "
                    "repeated. Give the toolset through a function, as toolsets=[lambda ctx: toolset]."
                )
        elif leaf._explicit_id is None:  # noqa: SLF001  (`id` does not tell a given id from a derived one)
            vars(leaf)["_id"] = f"toolset-{number}"  # durable_exec names its units by this
    try:
        Durability(name=name).for_agent(agent)
    except UserError as error:
        raise InvalidInput(f"The agent of {name} cannot be made durable: {error}") from None
    static = [leaf for leaf in leaves if isinstance(leaf, FunctionToolset)]
    listed_in_full = len(static) == len(leaves) and all(isinstance(each, FunctionToolset) for each in agent.toolsets)
    return [tool for leaf in static for tool in leaf.tools], listed_in_full


async def run(
    harness: Harness,
    agent: Agent[Any, Any],
    turn: Turn,
    make_deps: Any,
    options: dict[str, Any],
    require_finish_reason: bool,
) -> Any:
    takes_text, operations = (options.get("output_type") or agent.output_type) is str, turn.__perdure__
    units = Units(harness, agent, turn, require_finish_reason=require_finish_reason, takes_text=takes_text)
    current_units.set(units)
    deps = await ask(operations.runtime.threads, make_deps, turn.ctx) if make_deps else turn.ctx.deps
    earlier = await history.load(turn, agent, deps)
    durability = Durability(name=harness.name, event_stream_handler=units.tell if units.streams else None)
    # An SDK's own retries would sleep in the worker, and be lost with it.
    options["model_settings"] = {"max_retries": 0, **options.get("model_settings", {})}
    added = StoredCalls(turn, units), Approvals(turn, units), _WholeOutput(turn)
    running = agent.run(
        conversation.prompt_part(operations.input).content,
        message_history=earlier,
        deps=deps,
        run_id=turn.ctx.run_id,
        conversation_id=turn.ctx.session_id,
        toolsets=[*options.pop("toolsets", ()), *[PerdureTools(turn, units)] * bool(turn.tools)],
        capabilities=[*options.pop("capabilities", ()), *added, durability],
        **options,
    )
    try:
        with capture_run_messages() as so_far:
            result = await running
        answer, said = result.output, result.all_messages()
    except NothingToAdd:
        answer, said = "", so_far
    except (ModelAPIError, FallbackExceptionGroup) as error:  # the agent's own fallbacks are spent
        last = error.exceptions[-1] if isinstance(error, FallbackExceptionGroup) else error
        raise WrongSurroundings(error_text(last)) from error
    history.store(turn, said)
    return answer


class _WholeOutput(AbstractCapability[Any]):
    """Half of an answer may be valid data too. Only plain text is taken from a response that was cut."""

    def __init__(self, turn: Turn) -> None:
        self._operations = turn.__perdure__

    async def before_output_process(self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any) -> Any:
        is_text = isinstance(output, str) and not (
            output_context.tool_call or output_context.has_function or output_context.object_def
        )
        if self._operations.latest.verdict == "cut" and not is_text:
            raise ModelRetry("The response reached its token limit. Give a shorter answer.")
        return output
