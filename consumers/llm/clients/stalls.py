"""Notice that nothing more comes from a model."""

import asyncio

from perdure.consumers.execution.deadlines import Deadline
from perdure.consumers.llm.clients.traffic import Traffic

_LOOKS = 25  # in each `stall_timeout`, which is therefore up to 4% longer


class StallWatch:
    """Brings a deadline forward to now, once a request's traffic has not changed for `seconds`.

    It looks at intervals, so a stream pays nothing for each chunk, and a busy event loop is not taken for silence.
    """

    def __init__(self, traffic: Traffic, seconds: float, deadline: Deadline) -> None:
        self.stalled = False
        self._traffic, self._interval, self._deadline = traffic, seconds / _LOOKS, deadline
        self._loop, self._end = asyncio.get_running_loop(), deadline.when()
        self._timer = self._loop.call_later(self._interval, self._look, traffic.progress(), 1)

    def stop(self) -> None:
        self._timer.cancel()
        if self.stalled and not self._deadline.expired():  # the request ended in that very moment
            self._deadline.reschedule(self._end)

    def _look(self, before: tuple[int, int], silent_looks: int) -> None:
        if (now := self._traffic.progress()) != before:
            silent_looks = 0
        if silent_looks < _LOOKS:
            self._timer = self._loop.call_later(self._interval, self._look, now, silent_looks + 1)
        elif not self._deadline.expired():
            self.stalled = True
            self._deadline.reschedule(self._loop.time())
