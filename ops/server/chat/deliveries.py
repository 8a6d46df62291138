"""The answers that this process has sent to their end.

A client that lost its connection may come back after the run has ended, and its request does not say so. To send an
answer again does no harm, since the client replaces its message of that id. So this need not be stored or shared.
"""

from collections import OrderedDict
from datetime import UTC, datetime, timedelta

from perdure.state.model.views import RunInfo

_RESUMABLE_FOR = timedelta(hours=1)
_MOST_KEPT = 50_000


class Deliveries:
    def __init__(self) -> None:
        self._ends: OrderedDict[str, datetime | None] = OrderedDict()

    def add(self, run: RunInfo) -> None:
        self._ends[run.id] = run.ended  # a run that is retried ends again
        if len(self._ends) > _MOST_KEPT:
            self._ends.popitem(last=False)

    def is_due(self, run: RunInfo) -> bool:
        if run.ended is None:
            return True
        return self._ends.get(run.id) != run.ended and datetime.now(UTC) - run.ended < _RESUMABLE_FOR
