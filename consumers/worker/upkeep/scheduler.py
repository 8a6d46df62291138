"""Fire an app's schedules. Every worker tries each tick, and the store lets one through."""

import logging
from collections.abc import Sequence

from perdure.consumers.definitions.app import Scheduled
from perdure.consumers.definitions.schedule import Schedule
from perdure.state import commands
from perdure.state.commands.client import Submission
from perdure.state.common import identifiers
from perdure.state.common.errors import StoreFull
from perdure.state.queries import runs as run_queries
from perdure.state.redis import partitions
from perdure.state.redis.link import Link
from perdure.state.schedules.cron import MISSED_SECONDS

log = logging.getLogger("perdure.worker")


class Scheduler:
    """For the schedules that belong to one partition: by their session, or else by their name."""

    def __init__(self, link: Link, schedules: Sequence[Scheduled], partition: int = partitions.FIRST) -> None:
        self._link, self._partition, self._count = link, partition, len(link.store.partitions)
        self._schedules = [each for each in schedules if self._home_of(_name_of(each.schedule)) == partition]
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
            self._expect(scheduled, self._link.run(commands.maintenance.tick(schedule.name), self._partition).latest)
        if self._due[schedule.name] > now:
            return
        at = schedule.__perdure__.latest(self._due[schedule.name], now)
        time = schedule.__perdure__.local(at).isoformat()
        submission = Submission(
            partitions.new_id(self._partition, self._count),
            scheduled.handler,
            scheduled.input,
            session=schedule.session,
            principal=schedule.principal,
            metadata=schedule.__perdure__.metadata(schedule.name, at),
        )
        missed = schedule.missed == "skip" and now - at > MISSED_SECONDS
        is_alone = schedule.overlap == "skip"
        overlaps = is_alone and self._goes_on_elsewhere(schedule)
        tick = commands.maintenance.tick(
            schedule.name, at=at, submission=None if missed or overlaps else submission, alone=is_alone
        )
        latest, verdict, _ = self._link.run(tick, self._partition)
        if verdict == "overlap" or overlaps:
            log.warning("The schedule %s skips its tick at %s, because its last run is unfinished", schedule.name, time)
        self._expect(scheduled, latest)

    def _expect(self, scheduled: Scheduled, latest: float) -> None:
        name, due = scheduled.schedule.name, scheduled.schedule.__perdure__.after(latest)
        self._link.run(commands.maintenance.expect_tick(name, scheduled.handler, due), self._partition)
        self._due[name] = due

    def _goes_on_elsewhere(self, schedule: Schedule) -> bool:
        """Its last run may be from before the namespace moved to a cluster."""
        if self._count == 1 or schedule.session is not None:
            return False
        last = self._link.run(commands.maintenance.tick(schedule.name), self._partition).run
        if last is None or self._home_of(last) == self._partition:
            return False
        return self._link.run(run_queries.is_unfinished(last), self._home_of(last))

    def _home_of(self, name: str) -> int:
        return partitions.home_of(identifiers.opaque(name), self._count)


def _name_of(schedule: Schedule) -> str:
    return schedule.name if schedule.session is None else schedule.session
