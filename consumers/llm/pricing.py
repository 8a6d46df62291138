"""What a response has used, and what that costs.

In pydantic-ai the counts nest, whatever the provider sent: the input includes what was read from the cache and written
to it, and the output includes the reasoning.
"""

import copy
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from pydantic_ai.messages import ModelResponse
from pydantic_ai.usage import RequestUsage

from perdure.consumers.definitions.prices import Price
from perdure.state.model.usage import NANO, Usage

_DATE = re.compile(r"-\d{4}-?\d\d-?\d\d$")
_NO_PRICE = (LookupError, ValueError)


class _Ratios(NamedTuple):
    """A model's list prices: of cached tokens to that of other input, and of reasoning to that of other output."""

    cache_read: float = 1.0
    cache_write: float = 1.0
    reasoning: float = 1.0
    hour_write: float = 1.0
    """Of a write that lasts an hour, to that of any other write."""


def usage_of(response: ModelResponse, prices: Mapping[str, Price], asked_for: str | None = None) -> Usage:
    """`asked_for` is the name of the model in the request. The caller counts that request."""
    name = response.model_name or asked_for or ""
    usage = _priced(response, _listed(prices, response.provider_name, asked_for or name, name), name)
    for attempt in response.failed_attempts or ():  # a FallbackModel's earlier tries, which are paid for too
        if attempt.usage is not None:
            tried = ModelResponse([], usage=attempt.usage, provider_name=attempt.provider_name)
            usage += _priced(tried, _listed(prices, attempt.provider_name, attempt.model_name), attempt.model_name)
    return usage


def _listed(prices: Mapping[str, Price], provider: str | None, *names: str) -> Price | None:
    """A key is a name, or PROVIDER:NAME. A provider answers with the dated name of the model that was asked for."""
    for name in (*names, _DATE.sub("", names[-1])) if prices else ():
        alike = (key for key in prices if key.partition(":")[2] == name and _vendor(key) == _vendor(provider or key))
        if price := prices.get(f"{provider}:{name}") or prices.get(next(alike, name)):
            return price
    return None


def _vendor(name: str) -> str:
    """The responses of `openai-chat:NAME` name their provider `openai`."""
    return re.split("[-:]", name.removeprefix("gateway/"))[0]


def _priced(response: ModelResponse, price: Price | None, name: str) -> Usage:
    used = _consistent(response.usage)
    if not (used.input_tokens or used.output_tokens):
        return Usage()
    model = (name, response.provider_name, response.provider_url, response.pricing_provider)
    cost = None
    if price is not None:
        has_parts = used.cache_read_tokens or used.cache_write_tokens or used.output_reasoning_tokens
        ratios = (_ratios(*model) or _ratios(name, None, None, None)) if has_parts else None
        cost = _cost_at(price, ratios or _Ratios(), used)
    elif used.cost is not None:
        cost = float(used.cost)
    elif _ratios(*model):  # the search for a model that is not known is slow
        with suppress(*_NO_PRICE):
            cost = float(replace(response, usage=used, model_name=name).cost().total_price)
    return Usage(
        used.input_tokens,
        used.output_tokens,
        round((cost or 0.0) * NANO) / NANO,
        unpriced=int(cost is None),
        cache_read_tokens=used.cache_read_tokens,
        cache_write_tokens=used.cache_write_tokens,
        reasoning_tokens=used.output_reasoning_tokens,
    )


def _consistent(reported: RequestUsage) -> RequestUsage:
    """Some compatible servers count cached or reasoning tokens beside the total. That shows when they exceed it."""
    used = copy.copy(reported)
    used.unmeasured_requests = 0
    used.output_reasoning_tokens = used.output_reasoning_tokens or used.details.get("reasoning_tokens") or 0
    for name in ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "output_reasoning_tokens"):
        setattr(used, name, max(getattr(used, name), 0))
    if (cached := used.cache_read_tokens + used.cache_write_tokens) > used.input_tokens:
        used.input_tokens += cached
    if used.output_reasoning_tokens > used.output_tokens:
        used.output_tokens += used.output_reasoning_tokens
    return used


def _cost_at(price: Price, ratios: _Ratios, used: RequestUsage) -> float:
    read = price.input * ratios.cache_read if price.cache_read is None else price.cache_read
    write = price.input * ratios.cache_write if price.cache_write is None else price.cache_write
    reasoning = price.output * ratios.reasoning if price.reasoning is None else price.reasoning
    for_an_hour = min(used.cache_write_1h_tokens, used.cache_write_tokens)
    return (
        (used.input_tokens - used.cache_read_tokens - used.cache_write_tokens) * price.input
        + used.cache_read_tokens * read
        + (used.cache_write_tokens - for_an_hour + for_an_hour * ratios.hour_write) * write
        + (used.output_tokens - used.output_reasoning_tokens) * price.output
        + used.output_reasoning_tokens * reasoning
    ) / 1e6


@lru_cache(maxsize=1024)
def _ratios(name: str, provider: str | None, url: str | None, priced_as: str | None) -> _Ratios | None:
    """None if the model has no known price."""
    probe = ModelResponse([], model_name=name, provider_name=provider, provider_url=url, pricing_provider=priced_as)
    try:
        listed = probe.cost().model_price
    except _NO_PRICE:
        return None

    def ratio(part: str, whole: str) -> float:
        # A price with tiers has a `base`.
        above, below = (getattr(each, "base", each) for each in (getattr(listed, part), getattr(listed, whole)))
        return float(above / below) if above is not None and below else 1.0

    return _Ratios(
        ratio("cache_read_mtok", "input_mtok"),
        ratio("cache_write_mtok", "input_mtok"),
        ratio("output_reasoning_mtok", "output_mtok"),
        ratio("cache_write_1h_mtok", "cache_write_mtok"),
    )
