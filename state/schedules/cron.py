"""When a cron expression ticks in a time zone. Times are seconds since the epoch."""

from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput

MISSED_SECONDS = 60.0
"""With `missed="skip"`, a tick that no worker saw for this long does not fire."""

_LONGEST_EXPRESSION = 1000
_KEPT = 4096  # many schedules share an expression and a zone, and so their ticks


class Cron(NamedTuple):
    expression: str
    zone: tzinfo

    def after(self, time: float) -> float:
        """The first tick that is later."""
        return _after(self, int(time))

    def until(self, time: float) -> float:
        """The last tick that is not later, or 0."""
        return _until(self, int(time))

    def latest(self, due: float, now: float) -> float:
        """Of the ticks from `due` until now, the one that fires."""
        return due if self.after(due) > now else max(due, self.until(now))

    def local(self, tick: float) -> datetime:
        return datetime.fromtimestamp(tick, self.zone)

    def metadata(self, name: str, tick: float) -> dict[str, str]:
        """What tells a run which tick it is."""
        return {"schedule": name, "tick": self.local(tick).isoformat()}


def parse(expression: object, timezone: object, name: str) -> Cron:
    """`name` is the schedule's, for errors."""
    expression = checks.text(expression, f"The cron expression of {name}")
    if not isinstance(timezone, str) or (zone := _zone(timezone)) is None:
        raise InvalidInput(
            f"timezone= of {name} is {checks.brief(timezone)}: pass an IANA name, such as 'Europe/Paris'."
        )
    if problem := "it is too long" if len(expression) > _LONGEST_EXPRESSION else _problem(expression, zone):
        raise InvalidInput(
            f"The cron expression {checks.brief(expression)} of {name} is not valid ({problem}). "
            "Give minute, hour, day, month and weekday, such as '0 9 * * mon-fri'."
        )
    return Cron(expression, zone)


def check_rules(missed: object, overlap: object, name: str) -> None:
    checks.choice(missed, f"missed= of {name}", ("latest", "skip"))
    checks.choice(overlap, f"overlap= of {name}", ("skip", "allow"))


def _zone(name: str) -> tzinfo | None:
    try:
        return UTC if name == "UTC" else _loaded_zone(name)
    except (LookupError, ValueError, TypeError, OSError, ImportError, RecursionError):
        return None


_loaded_zone = lru_cache(_KEPT)(ZoneInfo)  # by itself it keeps only 8, and reads the others' files again


@lru_cache(_KEPT)
def _problem(expression: str, zone: tzinfo) -> str | None:
    try:
        next(CronSim(expression, datetime.now(zone)))
    except (CronSimError, StopIteration, ValueError) as error:
        return str(error) or "it never fires"
    return None


@lru_cache(_KEPT)
def _after(cron: Cron, time: int) -> float:
    ticks = CronSim(cron.expression, cron.local(time))
    # In an hour that the clock repeats, the next wall time can name a moment that has passed.
    return next((tick.timestamp() for tick in ticks if tick.timestamp() > time), time + checks.MAX_SECONDS)


@lru_cache(_KEPT)
def _until(cron: Cron, time: int) -> float:
    ticks = CronSim(cron.expression, cron.local(time + 1), reverse=True)
    return next((tick.timestamp() for tick in ticks if tick.timestamp() <= time), 0.0)
