"""What model requests have cost, and limits on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput
from perdure.state.model import records

NANO = 1_000_000_000
_OPTIONAL = ("cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
_SUMMARY_COUNTS = tuple(
    f"compaction_{kind}_tokens" for kind in ("input", "output", "cache_read_input", "cache_creation_input")
)


@dataclass(frozen=True)
class Usage:
    """`cost` is in US dollars. It leaves out the `unpriced` requests, whose model has no known price.

    `input_tokens` includes the tokens read from the provider's cache and written to it, and `output_tokens` includes
    the reasoning.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    requests: int = 0
    unpriced: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        """Costs are added in billionths of a dollar, as the store adds them, so a sum does not depend on its order."""
        sums = {name: value + getattr(other, name) for name, value in vars(self).items()}
        sums["cost"] = (round(self.cost * NANO) + round(other.cost * NANO)) / NANO
        return Usage(**sums)


class StoredCounters(NamedTuple):
    """As `records.Counters`, from the fields of a run's or a session's hash."""

    input_tokens: int
    output_tokens: int
    nano_dollars: int
    requests: int
    unpriced: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int


def to_counters(usage: Usage) -> records.Counters:
    counters = {
        name: value for name, value in vars(usage).items() if name != "cost" and (value or name not in _OPTIONAL)
    }
    return cast(records.Counters, counters | {"nano_dollars": round(usage.cost * NANO)})


def from_counters(counters: Mapping[str, Any]) -> Usage:
    count = {name: int(counters.get(name) or 0) for name in StoredCounters._fields}
    return Usage(cost=count.pop("nano_dollars") / NANO, **count)


def context_tokens(response: Mapping[str, Any]) -> int | None:
    """How large the context is with a stored response in it, or None if the provider's counts do not tell.

    A provider that runs tools of its own samples its model again after each, and reports the sum of those inputs.
    """
    usage = response.get("usage") or {}
    details, total = usage.get("details") or {}, usage.get("input_tokens", 0) + usage.get("output_tokens", 0)
    if "tool_use_prompt_tokens" in details:  # Google says which part that is
        return int(total - details["tool_use_prompt_tokens"])
    ran_tools = (
        any(part["part_kind"].startswith("builtin-tool-") for part in response["parts"])
        or details.get("web_search_requests")
        or details.get("message_iterations", 1) > 1
        or (response.get("provider_details") or {}).get("server_tool_use")
    )
    # Anthropic's own summary of the context is an earlier request within the same response.
    summarising = sum(n for name, n in details.items() if name in _SUMMARY_COUNTS)
    return None if ran_tools else int(total - summarising)


@dataclass(frozen=True)
class Budget:
    """Limits for a run together with its descendants. Once one is reached, no more steps start and the run fails."""

    tokens: int | None = None
    cost: float | None = None
    """In US dollars."""
    steps: int | None = None

    def __post_init__(self) -> None:
        for name in ("tokens", "steps"):
            if (limit := getattr(self, name)) is not None:
                checks.count(limit, f"Budget's {name}=", most=10**13)
        cost = self.cost
        if cost is not None and (isinstance(cost, bool) or not isinstance(cost, int | float) or not 0 < cost < 10**9):
            raise InvalidInput(f"Budget's cost= is {checks.brief(cost)}: pass a number of dollars above 0.")


def budget_fields(budget: object) -> records.Budget | None:
    if budget is None:
        return None
    if not isinstance(budget, Budget):
        raise InvalidInput(f"budget= is {checks.brief(budget)}: pass a Budget, such as Budget(tokens=100_000).")
    cost = None if budget.cost is None else round(budget.cost * NANO)
    return {"tokens": budget.tokens, "nano_dollars": cost, "steps": budget.steps}
