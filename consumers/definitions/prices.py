"""The prices that an app gives for its models."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput

Prices = Mapping[str, Sequence[float] | Mapping[str, float]]


class Price(NamedTuple):
    """Dollars for a million tokens. pricing.py says what takes the place of None."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    reasoning: float | None = None


def checked_prices(prices: Any, agent: str) -> dict[str, Price]:
    if not isinstance(prices, Mapping):
        raise InvalidInput(f"prices= of {agent} is {checks.brief(prices)}: pass {{'model': (input, output)}}.")
    return {str(name): _checked(each, f"{checks.brief(name)} in prices= of {agent}") for name, each in prices.items()}


def _checked(given: Any, what: str) -> Price:
    try:
        if isinstance(given, str | bytes):
            raise TypeError
        raw = Price(**given) if isinstance(given, Mapping) else Price(*given)
        optional = (None if each is None else _dollars(each) for each in raw[2:])
        return Price(_dollars(raw.input), _dollars(raw.output), *optional)
    except (TypeError, ValueError, OverflowError):
        raise InvalidInput(
            f"The price of {what} is {checks.brief(given)}: pass (input, output) in dollars for a million tokens, or "
            "a mapping of input, output and any of cache_read, cache_write and reasoning."
        ) from None


def _dollars(given: Any) -> float:
    if not math.isfinite(dollars := abs(float(given))):
        raise ValueError
    return dollars
