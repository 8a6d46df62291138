"""What a response has used, and what that costs."""

from contextlib import suppress

from pydantic_ai import messages

from perdure.state.model.usage import Usage


def usage_of(response: messages.ModelResponse, prices: tuple[float, float] | None, *, look_up: bool = True) -> Usage:
    used, cost = response.usage, None
    if not (used.input_tokens or used.output_tokens):
        return Usage()
    if prices:
        cost = (used.input_tokens * prices[0] + used.output_tokens * prices[1]) / 1e6
    elif used.cost is not None:
        cost = float(used.cost)
    elif look_up:
        with suppress(LookupError, AssertionError, ValueError):
            cost = float(response.cost().total_price)
    return Usage(used.input_tokens, used.output_tokens, cost or 0.0, unpriced=int(cost is None))
