"""The cost of the tokens that a custom harness reports."""

from collections.abc import Mapping
from dataclasses import replace

from pydantic_ai.messages import ModelResponse
from pydantic_ai.usage import RequestUsage

from perdure.consumers.definitions.prices import Price
from perdure.consumers.llm.pricing import usage_of
from perdure.state.model.usage import Usage


def with_cost(usage: Usage, model: str | None, prices: Mapping[str, Price]) -> Usage:
    """A cost that the harness gave stands."""
    if usage.cost or usage.unpriced or not usage.total_tokens:
        return usage
    if (name := model or (next(iter(prices)) if len(prices) == 1 else None)) is None:
        return replace(usage, unpriced=1)
    tokens = RequestUsage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        output_reasoning_tokens=usage.reasoning_tokens,
    )
    priced = usage_of(ModelResponse([], usage=tokens, model_name=name), prices)
    return replace(usage, cost=priced.cost, unpriced=priced.unpriced)
