"""Guardrails, whose verdicts are stored: a run must not be stopped at a replay for what it has already done."""

import asyncio
import copy
import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from agents import (
    GuardrailFunctionOutput,
    InputGuardrail,
    InputGuardrailTripwireTriggered,
    OutputGuardrailTripwireTriggered,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputGuardrail,
    ToolOutputGuardrailTripwireTriggered,
)

from perdure.consumers.harnesses.openai_agents import history
from perdure.consumers.harnesses.openai_agents.scope import Scope, current
from perdure.state.common import codec

G = TypeVar("G")

_INFO_CHARS = 2000
TRIPWIRES = {
    InputGuardrailTripwireTriggered: "input",
    OutputGuardrailTripwireTriggered: "output",
    ToolInputGuardrailTripwireTriggered: "tool input",
    ToolOutputGuardrailTripwireTriggered: "tool output",
}


def durable(guardrails: list[G] | None) -> list[G]:
    return [_durable(each) for each in guardrails or ()]


def reason(tripwire: Any) -> str:
    result = getattr(tripwire, "guardrail_result", tripwire)
    info = "" if result.output.output_info is None else f": {codec.as_text(result.output.output_info)[:_INFO_CHARS]}"
    return f"The {TRIPWIRES[type(tripwire)]} guardrail {result.guardrail.get_name()!r} stopped the run{info}"


def _durable(guardrail: Any) -> Any:
    if getattr(guardrail.guardrail_function, "func", None) is _judge:
        return guardrail
    copied = copy.copy(guardrail)
    copied.name, copied.guardrail_function = guardrail.get_name(), partial(_judge, guardrail)
    return copied


async def _judge(guardrail: Any, *args: Any) -> Any:
    is_of_call = isinstance(guardrail, ToolInputGuardrail | ToolOutputGuardrail)

    async def ask() -> Any:
        verdict = guardrail.guardrail_function(*args)
        return await verdict if inspect.isawaitable(verdict) else verdict

    async def fields() -> Any:
        verdict = await ask()
        if is_of_call:
            return {"output_info": verdict.output_info, "behavior": verdict.behavior}
        return {"output_info": verdict.output_info, "tripwire_triggered": bool(verdict.tripwire_triggered)}

    if (scope := current.get()) is None:
        return await ask()
    what = f"guardrail {guardrail.get_name()[:64]}"
    if is_of_call:
        id = args[0].context.tool_call_id
        return await _of_call(scope, what, fields, id, isinstance(guardrail, ToolInputGuardrail))
    if not isinstance(guardrail, InputGuardrail):
        return GuardrailFunctionOutput(**await scope.remembered(scope.name(f"output {what}"), fields))
    scope.screenings.append(passed := asyncio.Event())
    if not scope.path:
        history.mark(scope.entry.turn, history.PROMPT, is_checked=False)
    verdict = GuardrailFunctionOutput(**await scope.remembered(scope.name(f"input {what}"), fields))
    if not verdict.tripwire_triggered:
        passed.set()
    if not scope.path and all(each.is_set() for each in scope.screenings):
        history.mark(scope.entry.turn, history.PROMPT, is_checked=True)
    return verdict


async def _of_call(scope: Scope, what: str, ask: Callable[[], Awaitable[Any]], id: str, is_input: bool) -> Any:
    name = scope.name(f"{'input' if is_input else 'output'} {what} for {scope.place(id)},")
    if is_input and scope.operations.was_begun(scope.call(id)) and not scope.operations.was_unit_begun(name):
        return ToolGuardrailFunctionOutput.allow()  # the call was made before its tool had this guardrail
    verdict = ToolGuardrailFunctionOutput(**await scope.remembered(name, ask))
    if is_input and verdict.behavior["type"] == "reject_content":
        await scope.operations.refuse(scope.call(id), verdict.behavior["message"])
    return verdict
