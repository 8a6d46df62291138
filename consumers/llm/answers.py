"""An agent's answer: the tool through which a model gives an `output_type`, and reading what it gave."""

from typing import Any

from pydantic_ai.tools import ToolDefinition

from perdure.consumers.definitions.agent import OUTPUT_TOOL, Agent
from perdure.consumers.definitions.signature import BadArguments, DiscreetSchema, checked_object, validate
from perdure.state.common import codec
from perdure.state.model.exchanges import parse_arguments


def output_tool(agent: Agent) -> ToolDefinition:
    assert agent.output_adapter is not None
    return ToolDefinition(
        name=OUTPUT_TOOL,
        description="Give the final answer. Call it alone, once all other work is done.",
        parameters_json_schema=agent.output_adapter.json_schema(schema_generator=DiscreetSchema),
        kind="output",
    )


def read_text(agent: Agent, text: str, marker: dict[str, Any]) -> None:
    if agent.output_adapter is None:
        marker["answer"] = text
        return
    try:
        # Servers that ignore a forced tool choice often give the right JSON as text.
        marker["answer"] = answer_of(agent, parse_arguments(text.strip().strip("`").removeprefix("json") or "null"))
    except BadArguments:
        marker["correction"] = f"Give your answer by calling the {OUTPUT_TOOL} tool."


def answer_of(agent: Agent, arguments: Any) -> Any:
    assert agent.output_adapter is not None
    try:
        return codec.plain_result(validate(agent.output_adapter, checked_object(arguments)), agent.name)[0]
    except BadArguments as problem:
        raise BadArguments(f"The arguments for {OUTPUT_TOOL} are not valid: {problem}") from None
