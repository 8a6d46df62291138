"""What model requests have cost, and limits on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput
from perdure.state.model import records

NANO = 1_000_000_000


@dataclass(frozen=True)
class Usage:
    """`cost` is in US dollars. It leaves out the `unpriced` requests, whose model has no known price."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    requests: int = 0
    unpriced: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: value + getattr(other, name) for name, value in vars(self).items()})


class StoredCounters(NamedTuple):
    """As `records.Counters`, from the fields of a run's or a session's hash."""

    input_tokens: int
    output_tokens: int
    nano_dollars: int
    requests: int
    unpriced: int


def to_counters(usage: Usage) -> records.Counters:
    counters = {name: value for name, value in vars(usage).items() if name != "cost"}
    return cast(records.Counters, counters | {"nano_dollars": round(usage.cost * NANO)})


def from_counters(counters: Mapping[str, Any]) -> Usage:
    count = {name: int(counters.get(name) or 0) for name in StoredCounters._fields}
    return Usage(cost=count.pop("nano_dollars") / NANO, **count)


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
