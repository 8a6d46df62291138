"""How a worker is set up."""

import re
import secrets
import socket
from dataclasses import dataclass

from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput

SHORTEST_LEASE = 0.5


@dataclass(frozen=True)
class Settings:
    processes: int = 1
    concurrency: int = 200
    queues: tuple[str, ...] = ()
    """In priority order. None given means `default`, and then every queue that the app declares."""
    lease: float = 5.0
    drain: float = 25.0
    unknown_grace: float = 300.0
    name: str | None = None
    burst: bool = False
    max_time: float | None = None
    archive_after: float = 86400.0

    def __post_init__(self) -> None:
        checks.count(self.processes, "--processes", most=256)
        checks.count(self.concurrency, "--concurrency", most=10_000)
        if checks.seconds(self.lease, "--lease") < SHORTEST_LEASE:
            raise InvalidInput(f"--lease is {self.lease:g}: pass {SHORTEST_LEASE} seconds or more.")
        checks.seconds(self.drain, "--drain")
        checks.seconds(self.unknown_grace, "--unknown-grace")
        checks.seconds(self.archive_after, "--archive-after", positive=True)
        if self.max_time is not None:
            checks.seconds(self.max_time, "--max-time", positive=True)
        for queue in self.queues:
            checks.queue(queue)
        if self.name is not None and not re.fullmatch(r"[\w.-]{1,64}", self.name, re.ASCII):
            raise InvalidInput(f"--name is {checks.brief(self.name)}: use 1 to 64 letters, digits, '.', '_' or '-'.")

    @property
    def beat_interval(self) -> float:
        return min(self.lease / 5, 1.0)

    def new_worker_id(self) -> str:
        """Unique to this start, so that a worker never takes the leases of another of the same name."""
        return f"{self.name or socket.gethostname().partition('.')[0][:20]}-{secrets.token_hex(3)}"
