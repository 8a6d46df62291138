"""Fire an app's schedules. Every worker tries each tick, and the store lets one through."""

import logging
import math
from collections.abc import Sequence
from datetime import datetime

from perdure.consumers.definitions.app import Scheduled
from perdure.consumers.definitions.schedule import tick_after, tick_until
from perdure.state import commands
from perdure.state.commands.client import Submission
from perdure.state.common import identifiers
from perdure.state.common.errors import StoreFull
from perdure.state.redis.link import Link

log = logging.getLogger("perdure.worker")

_MISSED_SECONDS = 60.0


class Scheduler:
    def __init__(self, link: Link, schedules: Sequence[Scheduled]) -> None:
        self._link = link
        self._schedules = schedules
        self._due: dict[str, float] = {}
        self._refused = False

    def fire(self, now: float) -> float:
        """Fire the schedules that are due by the server's time. Returns the seconds until the next tick."""
        try:
            for scheduled in self._schedules:
                self._fire(scheduled, now)
            self._refused = False
        except StoreFull:
            if not self._refused:
                log.warning("Redis is at its memory limit, so schedules wait.")
            self._refused = True
        return min((due - now for due in self._due.values() if due > now), default=float("inf"))

    def _fire(self, scheduled: Scheduled, now: float) -> None:
        schedule = scheduled.schedule
        if schedule.name not in self._due:
            self._expect(scheduled, self._link.run(commands.maintenance.tick(schedule.name))[0])
        if self._due[schedule.name] > now:
            return
        at = max(self._due[schedule.name], tick_until(schedule, now))
        time = datetime.fromtimestamp(at, schedule.timezone).isoformat()
        submission = Submission(
            identifiers.new_run_id(),
            scheduled.handler,
            scheduled.input,
            session=schedule.session,
            principal=schedule.principal,
            metadata={"schedule": schedule.name, "tick": time},
        )
        missed = schedule.missed == "skip" and now - at > _MISSED_SECONDS
        latest, verdict = self._link.run(
            commands.maintenance.tick(
                schedule.name, at=at, submission=None if missed else submission, alone=schedule.overlap == "skip"
            )
        )
        if verdict == "overlap":
            log.warning("The schedule %s skips its tick at %s, because its last run is unfinished", schedule.name, time)
        self._expect(scheduled, latest)

    def _expect(self, scheduled: Scheduled, latest: float) -> None:
        name, due = scheduled.schedule.name, tick_after(scheduled.schedule, latest)
        if math.isfinite(due):
            self._link.run(commands.maintenance.expect_tick(name, scheduled.handler, due))
        self._due[name] = due
