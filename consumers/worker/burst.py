"""When a burst worker is done."""

from collections.abc import Sequence

from perdure.state.queries.overview import Fleet


class Burst:
    """It is done when nothing on its queues needs it now. A step that another worker holds needs it until that
    worker is seen to renew its lease: otherwise no worker might stay long enough to take a dead one's steps back."""

    def __init__(self, worker: str, queues: Sequence[str]) -> None:
        self._worker, self._queues = worker, set(queues)
        self._first_seen: dict[str, int] = {}

    def is_done(self, fleet: Fleet) -> bool:
        held = [p for p in fleet.processes if p.running and self._queues.intersection(p.queues)]
        renewed = [
            p.worker != self._worker and p.lease_ends > self._first_seen.setdefault(p.holder, p.lease_ends)
            for p in held
        ]
        waiting = sum(q.demand - q.running for q in fleet.overview.queues if q.name in self._queues)
        return not waiting and all(renewed)
