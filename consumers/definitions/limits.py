"""Limits on how many steps run at once and how often they start, across all workers."""

from collections.abc import Iterable, Mapping
from typing import Any

from perdure.state.common import checks, identifiers
from perdure.state.common.checks import Duration
from perdure.state.common.errors import InvalidInput
from perdure.state.model import records

ANY_OTHER = "*"


class Limit:
    """At most `concurrency` steps at once, and at most `rate` starts in any `per` seconds.

    With `per_tenant`, each tenant has that much, and runs with no tenant are not limited.
    """

    def __init__(
        self, *, concurrency: int | None = None, rate: int | None = None, per: Duration = 1.0, per_tenant: bool = False
    ) -> None:
        if concurrency is None and rate is None:
            raise InvalidInput("This Limit limits nothing: pass concurrency=, rate= or both.")
        self.concurrency = None if concurrency is None else checks.count(concurrency, "Limit's concurrency=")
        self.rate = None if rate is None else checks.count(rate, "Limit's rate=")
        self.per = checks.seconds(per, "Limit's per=", positive=True)
        self.per_tenant = bool(per_tenant)

    def __repr__(self) -> str:
        return f"Limit(concurrency={self.concurrency}, rate={self.rate}, per={self.per}, per_tenant={self.per_tenant})"


Limits = Limit | Iterable[Limit]


def checked(limits: object, what: str) -> list[Limit]:
    listed: list[Any] = [] if limits is None else list(limits) if isinstance(limits, list | tuple) else [limits]
    if not all(isinstance(limit, Limit) for limit in listed):
        raise InvalidInput(f"{what} is {checks.brief(limits)}: pass a Limit, such as Limit(concurrency=5), or a list.")
    return listed


def by_name(limits: object, what: str) -> dict[str, list[Limit]]:
    if not isinstance(limits, Mapping | None):
        raise InvalidInput(f"{what} is {checks.brief(limits)}: pass a mapping from names, or '*', to limits.")
    return {
        checks.text(name, f"A name in {what}"): checked(each, f"{what}[{name!r}]")
        for name, each in (limits or {}).items()
    }


def gates(limits: list[Limit], subject: str, *, per_tenant: bool = False) -> list[records.Limit] | None:
    """The limits as the scripts take them. An id leaves out the numbers, so old and new code share it in a deploy."""
    found: dict[str, Any] = {}
    for limit in limits:
        each = per_tenant or limit.per_tenant
        kinds = ("concurrency", limit.concurrency, None), ("rate", limit.rate, checks.millis(limit.per))
        for field, most, per in kinds:
            if most is not None:
                id = identifiers.opaque(f"{subject} {each} {per}")[:16]
                what = f"the {field} limit of {subject}"
                gate = found.setdefault(
                    id, {"id": id, "what": what, "per": per, "per_tenant": each or None, field: most}
                )
                gate[field] = min(gate[field], most)
    return list(found.values()) or None


def tenant_gates(limits: dict[str, list[Limit]]) -> dict[str, list[records.Limit]]:
    return {
        name if name == ANY_OTHER else identifiers.opaque(name): gates(each, "its tenant", per_tenant=True) or []
        for name, each in limits.items()
    }
