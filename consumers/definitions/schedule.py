"""Declaring a schedule."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Literal
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from perdure.consumers.definitions.base_agent import BaseAgent
from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput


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
        self.cron = checks.text(cron, f"The cron expression of {name}")
        self.target = target
        self.input = input
        checks.choice(missed, f"missed= of {name}", ("latest", "skip"))
        checks.choice(overlap, f"overlap= of {name}", ("skip", "allow"))
        self.missed, self.overlap = missed, overlap
        self.session = checks.optional_text(session, f"session= of {name}")
        self.principal = checks.optional_text(principal, f"principal= of {name}")
        try:
            self.timezone = UTC if timezone == "UTC" else ZoneInfo(timezone)
        except (LookupError, ValueError, TypeError, OSError):
            raise InvalidInput(
                f"timezone= of {name} is {checks.brief(timezone)}: pass an IANA name, such as 'Europe/Paris'."
            ) from None
        try:
            next(CronSim(cron, datetime.now(self.timezone)))
        except (CronSimError, StopIteration) as error:
            raise InvalidInput(
                f"The cron expression {checks.brief(cron)} of {name} is not valid ({error or 'it never fires'}). "
                "Give minute, hour, day, month and weekday, such as '0 9 * * mon-fri'."
            ) from None

    def __repr__(self) -> str:
        return f"<Schedule {self.name} {self.cron!r}>"


def tick_after(schedule: Schedule, time: float) -> float:
    ticks = CronSim(schedule.cron, datetime.fromtimestamp(time, schedule.timezone))
    # In an hour that the clock repeats, the next wall time can name a moment that has passed.
    return next((tick.timestamp() for tick in ticks if tick.timestamp() > time), float("inf"))


def tick_until(schedule: Schedule, time: float) -> float:
    ticks = CronSim(schedule.cron, datetime.fromtimestamp(int(time) + 1, schedule.timezone), reverse=True)
    return next((tick.timestamp() for tick in ticks if tick.timestamp() <= time), 0.0)
