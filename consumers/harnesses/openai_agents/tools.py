"""A wrapped agent's tools and handoffs, each of whose calls is a step, and perdure's tools beside them."""

import copy
import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from agents import (
    AgentsException,
    FunctionTool,
    Handoff,
    HostedMCPTool,
    ModelBehaviorError,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolOutputGuardrail,
    UserError,
)
from agents import tool as library
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval

from perdure.consumers.definitions.retry import is_transient
from perdure.consumers.errors import ToolError, Transient
from perdure.consumers.harnesses.attempts import Fatal
from perdure.consumers.harnesses.base import Replay, Response, Result, ToolSpec
from perdure.consumers.harnesses.openai_agents import graph, guardrails, history, items, results
from perdure.consumers.harnesses.openai_agents.scope import Scope, current, giving
from perdure.state.common import checks
from perdure.state.common.redaction import error_text
from perdure.state.model.exchanges import ToolCall

Body = Callable[[], Awaitable[Any]]
Explain = Callable[[Exception], Awaitable[Any]]

_BAD_ARGUMENTS = ("Invalid JSON", "Handoff function expected")
"""How the library's errors begin when it has not called the function."""


class NotHandedOff(Exception):
    """Its text is for the model."""


def durable(scope: Scope, tool: Any) -> Any:
    if isinstance(tool, HostedMCPTool):
        hosted = copy.copy(tool)
        hosted.on_approval_request = partial(_approve_hosted, scope, tool)
        return hosted
    if not isinstance(tool, FunctionTool):
        return tool
    outer = _raising(tool)
    outer.on_invoke_tool, outer.needs_approval, outer.timeout_seconds = partial(_call_own, scope, tool), False, None
    # As a guardrail, an approval comes where the library has its own, and needs no run to be saved and resumed.
    checks = guardrails.durable(tool.tool_input_guardrails)
    admission = ToolInputGuardrail[Any](partial(_admit, scope, tool), "approval")
    outer.tool_input_guardrails = [*checks, admission] if scope.entry.approves_last else [admission, *checks]
    if tool.tool_output_guardrails:
        release = ToolOutputGuardrail[Any](partial(_release, scope), "release")
        outer.tool_output_guardrails = [*guardrails.durable(tool.tool_output_guardrails), release]
    return outer


def of_perdure(scope: Scope, spec: ToolSpec) -> FunctionTool:
    return _plain(spec, partial(_call_plainly, scope, None))


def stand_ins(scope: Scope, response: Response, tools: list[Any], handoffs: list[Handoff]) -> list[FunctionTool]:
    """For the calls of tools that the agent lacks. A call that was made before a deploy keeps its result."""
    known = [*(tool.name for tool in tools if isinstance(tool, FunctionTool)), *(each.tool_name for each in handoffs)]
    called = {item["name"] for item in response.data["output"] if item["type"] == "function_call"}

    def stand_in(name: str) -> FunctionTool:
        why = f"There is no tool named {checks.brief(name)}. The tools are: {', '.join(known) or 'none'}."
        refuse = giving(Result(why, False))
        return _plain(ToolSpec(name, "", {"type": "object"}), partial(_call_plainly, scope, refuse, known=False))

    return [stand_in(name) for name in sorted(called.difference(known))]


def durable_handoff(handoff: Handoff[Any, Any], first: Any, mirror: Callable[[Any], Any]) -> Handoff[Any, Any]:
    async def invoke(context: Any, arguments: str) -> Any:
        if (scope := current.get()) is None:
            return await handoff.on_invoke_handoff(context, arguments)
        target = graph.target_of(handoff)

        async def transfer() -> Any:
            nonlocal target
            target = await handoff.on_invoke_handoff(context, arguments)
            return {"assistant": target.name}

        replay: Replay = "never" if graph.has_callback(handoff) else "safe"
        call = scope.first_call_of(handoff.tool_name)
        if not (result := await _make(scope, call, transfer, replay, partial(explain, context))).ok:
            raise NotHandedOff(result.text)
        name = str(result.value.get("assistant") if isinstance(result.value, dict) else result.value)
        # Only its function can give an agent that no other handoff leads to.
        return mirror(target or graph.named(first, name) or await handoff.on_invoke_handoff(context, arguments))

    async def explain(context: Any, error: Exception) -> Any:
        text = handoff.failure_error_function(context, error) if handoff.failure_error_function else None
        return await text if inspect.isawaitable(text) else text

    async def tell(context: Any, error: Exception) -> Any:
        if isinstance(error, NotHandedOff):
            return str(error)
        if current.get() is not None or (text := await explain(context, error)) is None:
            raise error
        return text

    outer = copy.copy(handoff)
    outer.on_invoke_handoff, outer.failure_error_function = invoke, tell
    return outer


def _plain(spec: ToolSpec, invoke: Any) -> FunctionTool:
    return _raising(FunctionTool(spec.name, spec.description, spec.schema, invoke, strict_json_schema=False))


def _raising(tool: FunctionTool) -> FunctionTool:
    """A copy whose exceptions are not turned into text, which would hide a call that is uncertain."""
    return library.set_function_tool_failure_error_function(copy.copy(tool), None)


async def _call_plainly(scope: Scope, function: Body | None, context: ToolContext[Any], _: str, **options: Any) -> Any:
    await scope.screened()
    return items.to_output(await scope.operations.make(scope.call(context.tool_call_id), function, "safe", **options))


async def _admit(scope: Scope, tool: FunctionTool, data: Any) -> ToolGuardrailFunctionOutput:
    await scope.screened()
    operations, context = scope.operations, data.context
    call = scope.call(context.tool_call_id)
    must_ask = operations.was_asked(call)
    if not (must_ask or operations.was_begun(call)):
        need = await evaluate_function_tool_approval(tool, context, context.tool_arguments, call.id)
        must_ask = need.outcome != "invoke" or call.name in scope.entry.harness.approve
    if must_ask and not (verdict := await operations.approval(call)).ok:
        return ToolGuardrailFunctionOutput.reject_content(verdict.text)
    return ToolGuardrailFunctionOutput.allow()


async def _release(scope: Scope, data: Any) -> ToolGuardrailFunctionOutput:
    if not scope.path:
        history.mark(scope.entry.turn, data.context.tool_call_id, is_checked=True)
    return ToolGuardrailFunctionOutput.allow()


async def _call_own(scope: Scope, tool: FunctionTool, context: ToolContext[Any], arguments: str) -> Any:
    call, inner = scope.call(context.tool_call_id), _raising(tool)
    if tool.tool_output_guardrails and not scope.path:
        history.mark(scope.entry.turn, call.id, is_checked=False)
    if scope.operations.policy_of(call.name, "never") == "never":
        inner.timeout_behavior = "raise_exception"

    async def invoke() -> Any:
        output = await library.invoke_function_tool(function_tool=inner, context=context, arguments=arguments)
        return results.to_stored(output, tool)

    async def explain(error: Exception) -> Any:
        return await library.maybe_invoke_function_tool_failure_error_function(
            function_tool=tool, context=context, error=error
        )

    if graph.agent_behind(tool) is None:
        return results.to_output(await _make(scope, call, invoke, "never", explain), tool)
    return results.to_output(await _delegate(scope, call, tool, invoke, explain), tool)


async def _make(scope: Scope, call: ToolCall, body: Body, default: Replay, explain: Explain) -> Result:
    replay = scope.operations.policy_of(call.name, default)

    async def guarded() -> Any:
        current.set(None)
        try:
            return await body()
        except (Transient, ToolError):
            raise
        except Exception as error:
            has_begun = not (isinstance(error, ModelBehaviorError) and str(error).startswith(_BAD_ARGUMENTS))
            if has_begun and (replay == "never" or is_transient(scope.entry.harness.retry, error)):
                raise
            if (text := await explain(error)) is None:
                raise Fatal(error_text(error)) from error
            return Result(str(text), False)

    await scope.screened()
    return await scope.operations.make(call, guarded, replay)


async def _delegate(scope: Scope, call: ToolCall, tool: FunctionTool, body: Body, explain: Explain) -> Result:
    """An agent as a tool has steps of its own, and may wait. So it runs before the step that keeps its answer."""
    is_answered_for = library.resolve_function_tool_failure_error_function(tool) is not None

    async def answer() -> Any:
        try:
            return await scope.within(scope.place(call.id), body, is_answered_for=is_answered_for)
        except AgentsException as error:
            if (cause := own_cause(error)) or (text := await explain(error)) is None:
                raise cause or error from None
            return Result(str(text), False)

    return await scope.operations.make(
        call, answer if scope.operations.was_begun(call) else giving(await answer()), "safe"
    )


async def _approve_hosted(scope: Scope, tool: HostedMCPTool, request: Any) -> Any:
    """The provider makes the call, in its next response."""
    call = scope.call(request.data.id)

    async def decide() -> Any:
        verdict = tool.on_approval_request(request) if tool.on_approval_request else {"approve": True}
        given: Any = await verdict if inspect.isawaitable(verdict) else verdict
        return Result("Approved.") if given["approve"] else Result(given.get("reason") or "Denied.", False)

    await scope.screened()
    result = Result("") if tool.on_approval_request else await scope.operations.approval(call)
    result = await scope.operations.make(call, decide, "safe") if result.ok else result
    return {"approve": True} if result.ok else {"approve": False, "reason": result.text}


def own_cause(error: AgentsException) -> BaseException | None:
    """The library wraps any error of a call that is not its own."""
    return error.__cause__ if isinstance(error, UserError) else None
