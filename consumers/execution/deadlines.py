"""Attempts' deadlines. Most attempts end long before theirs, so a timer is set only for one that lasts."""

import asyncio
import contextvars
from types import TracebackType

_YOUNG_SECONDS = 0.25


class Deadlines:
    """One for each event loop."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.young: set[Deadline] = set()
        self._is_waiting = False

    def add(self, deadline: "Deadline") -> None:
        self.young.add(deadline)
        if not self._is_waiting:
            self._is_waiting = True
            contextvars.Context().run(self.loop.call_later, _YOUNG_SECONDS, self._set_timers)

    def _set_timers(self) -> None:
        self._is_waiting = False
        while self.young:
            (deadline := self.young.pop()).reschedule(deadline.when())


class Deadline:
    """Used as `asyncio.timeout` is."""

    __slots__ = ("_deadlines", "_timeout", "_when")

    def __init__(self, deadlines: Deadlines, seconds: float) -> None:
        self._deadlines, self._timeout = deadlines, asyncio.Timeout(None)
        self._when = deadlines.loop.time() + seconds

    async def __aenter__(self) -> "Deadline":
        await self._timeout.__aenter__()
        self._deadlines.add(self)
        self.reschedule(self._when)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._deadlines.young.discard(self)
        await self._timeout.__aexit__(kind, error, traceback)

    def when(self) -> float:
        return self._when

    def expired(self) -> bool:
        return self._timeout.expired()

    def reschedule(self, when: float) -> None:
        self._when, deadlines = when, self._deadlines
        if self not in deadlines.young or when <= deadlines.loop.time() + _YOUNG_SECONDS:
            deadlines.young.discard(self)
            self._timeout.reschedule(when)
