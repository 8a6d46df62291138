"""The ready tool with which a model asks its user a question."""

from typing import Any

from perdure.consumers.definitions.context import Context
from perdure.consumers.definitions.tool import tool
from perdure.consumers.errors import ToolError
from perdure.state.common.errors import InvalidInput
from perdure.state.model import questions


@tool(replay="safe")
async def ask_user(ctx: Context, question: str, choices: list[str] | None = None) -> Any:
    """Ask the user a question, and wait for the answer. Give choices only if the answer must be one of them."""
    try:
        questions.to_input("", question, choices)
    except InvalidInput as mistake:  # the model's, which it can mend
        raise ToolError(str(mistake)) from None
    return await ctx.ask("ask_user", question, choices=choices)
