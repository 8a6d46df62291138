"""Declaring a schedule."""

from collections.abc import Callable
from typing import Any, Literal

from perdure.consumers.definitions.base_agent import BaseAgent
from perdure.state.common import checks
from perdure.state.schedules import cron as crons


class Schedule:
    """Submit `input` to an agent or a task of the app at each tick of a cron expression.

    Args:
        name: Identifies the schedule across workers and deploys.
        cron: Five fields, as for Debian's cron, or six with seconds first.
        timezone: An IANA name. A fixed time that a clock change skips fires just after the change, and one that
            it repeats fires once.
        missed: After a time with no worker, fire the 'latest' missed tick, or 'skip' it if it is a minute old.
        overlap: While the last tick's run is unfinished, 'skip' a tick or 'allow' it.
        session: With a session, the ticks' runs go in order, and an agent sees the earlier runs.
    """

    def __init__(
        self,
        name: str,
        cron: str,
        target: BaseAgent | Callable[..., Any] | str,
        input: object = None,
        *,
        timezone: str = "UTC",
        missed: Literal["latest", "skip"] = "latest",
        overlap: Literal["skip", "allow"] = "skip",
        session: str | None = None,
        principal: str | None = None,
    ) -> None:
        self.name = checks.name(name, "The schedule's name")
        self.__perdure__ = crons.parse(cron, timezone, name)
        self.cron, self.timezone = self.__perdure__
        self.target = target
        self.input = input
        crons.check_rules(missed, overlap, name)
        self.missed, self.overlap = missed, overlap
        self.session = checks.optional_text(session, f"session= of {name}")
        self.principal = checks.optional_text(principal, f"principal= of {name}")

    def __repr__(self) -> str:
        return f"<Schedule {self.name} {self.cron!r}>"
