"""When a burst worker is done."""

from collections.abc import Sequence

from perdure.state.queries.overview import Fleet


class Burst:
    """A burst worker is done when its queues have no work now. Another worker's step counts as work until that
    worker is seen to renew its lease: otherwise no worker might stay long enough to take over from a dead one."""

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
