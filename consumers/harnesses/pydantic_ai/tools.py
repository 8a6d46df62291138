"""What perdure adds to a wrapped agent's tools: its own, approvals, and the stored calls of tools that have changed."""

from dataclasses import dataclass
from typing import Any

from pydantic_ai import RunContext, ToolDenied
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.tools import DeferredToolRequests, DeferredToolResults, ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset
from pydantic_core import SchemaValidator, core_schema

from perdure.consumers.harnesses.base import Result, ToolSpec
from perdure.consumers.harnesses.pydantic_ai import results
from perdure.consumers.harnesses.pydantic_ai.units import NOT_RUN_THEN, Units
from perdure.consumers.harnesses.turn import Turn
from perdure.consumers.llm import conversation
from perdure.state.model.outcomes import Park

_ANY_ARGUMENTS = SchemaValidator(core_schema.any_schema())


class PerdureTools(AbstractToolset[Any]):
    def __init__(self, turn: Turn, units: Units) -> None:
        self._turn, self._units = turn, units

    @property
    def id(self) -> str:
        return "perdure"

    def tool_of(self, spec: ToolSpec) -> ToolsetTool[Any]:
        return ToolsetTool(
            toolset=self,
            tool_def=ToolDefinition(name=spec.name, description=spec.description, parameters_json_schema=spec.schema),
            max_retries=self._units.harness.max_turns,
            args_validator=_ANY_ARGUMENTS,
        )

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {spec.name: self.tool_of(spec) for spec in self._turn.tools}

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if (call := self._units.take_call(ctx.tool_call_id, name)) is None:
            raise ToolFailed(f"{name} can be called only by the model itself.")
        if not (result := await self._turn.__perdure__.make(call, None, "never")).ok:
            raise ToolFailed(result.text)
        self._check_is_final(name, result)
        return [result.text, *map(conversation.content_of, result.files)] if result.files else result.text

    def _check_is_final(self, name: str, result: Result) -> None:
        """One of the agent's own tools deferred its call. Only that tool leads to what came of it."""
        if results.is_deferral(result.value) and name not in self._units.harness.tools:
            why = f"the agent of {self._units.harness.name} no longer has its tool {name}, which this run has called"
            self._turn.__perdure__.branches.end(Park("mismatch", f"{why}. Deploy code that has it", cut=True))


@dataclass
class _WithFormerTools(WrapperToolset[Any]):
    """A tool that this worker lacks is listed only until its stored calls are replayed, so no model is offered it."""

    turn: Turn
    former: PerdureTools

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await super().get_tools(ctx)
        lacking = sorted(self.turn.__perdure__.tools_to_replay() - tools.keys())
        return tools | {name: self.former.tool_of(ToolSpec(name, "", {"type": "object"})) for name in lacking}

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        return await (self.former if tool.toolset is self.former else self.wrapped).call_tool(
            name, tool_args, ctx, tool
        )


class StoredCalls(AbstractCapability[Any]):
    """A call that was made gives its stored result, though its tool is gone or now takes other arguments."""

    def __init__(self, turn: Turn, units: Units) -> None:
        self._turn, self._units = turn, units

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _WithFormerTools(toolset, self._turn, PerdureTools(self._turn, self._units))

    async def on_tool_validate_error(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, error: Exception
    ) -> dict[str, Any]:
        asked = self._units.next_call(call.tool_call_id)
        if asked is None or not self._turn.__perdure__.was_begun(asked):
            raise error
        return call.args_as_dict()


class Approvals(AbstractCapability[Any]):
    """A tool that needs approval asks as perdure's do, and frees its worker meanwhile."""

    def __init__(self, turn: Turn, units: Units) -> None:
        self._askable, self._operations, self._units = units.harness.__perdure__.approvals, turn.__perdure__, units

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        results, operations = DeferredToolResults(), self._operations
        for id in (part.tool_call_id for part in requests.approvals):
            if (call := self._units.find_call(id)) is None or call.name not in self._askable:
                continue
            if operations.was_passed_over(call):
                results.approvals[id] = ToolDenied(NOT_RUN_THEN)
            elif self._units.next_call(id) is call and operations.was_begun(call) and not operations.was_asked(call):
                results.approvals[id] = True  # it was made before its tool needed approval
            else:
                verdict = await operations.approval(call)
                results.approvals[id] = verdict.ok or ToolDenied(verdict.text)
        return results if results.approvals else None
