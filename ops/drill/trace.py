"""A drilled worker's trace, in a file that outlives the worker, and the trap that kills the worker."""

import json
import os
import signal
import threading
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from perdure.state.common import handlers
from perdure.state.model.leases import Lease
from perdure.state.model.views import step_kind

_AWAY_SECONDS = 0.3


@dataclass(frozen=True)
class Trap:
    """A window: a step, named as it will be in every run, and a moment in it."""

    step: str
    moment: str
    """'before', 'during', 'stream', 'acted', 'away', 'stored' or 'waiting'."""
    after: float = 0.0
    """For 'during': seconds into the call."""


@dataclass(frozen=True)
class Mark:
    point: str
    step: str
    """As a trap names it."""
    key: str
    name: str
    """The tool's name, 'model' or 'harness'."""
    tool: str
    """The same, but set apart for a step inside the tool."""
    label: str
    mode: str | None
    never: bool
    outcome: str
    time: float


def read(path: Path) -> list[Mark]:
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [Mark(**json.loads(line)) for line in lines]


class Tracer:
    """The hook for the fault points in a drilled worker."""

    def __init__(self, path: Path, trap: Trap | None, redis_pid: int) -> None:
        self._path = path
        self._trap = trap
        self._redis_pid = redis_pid
        self._lock = threading.Lock()
        self._runs: dict[str, dict[str, int]] = {}

    def __call__(self, point: str, lease: Lease, outcome: str) -> None:
        mark = self._mark(point, lease, outcome)
        trap = self._trap
        if trap and (trap.step, trap.moment, point, mark.mode) == (mark.step, "before", "call", None):
            self._spring(mark)  # before the call is counted, since it is not made
        self._write(mark)
        if trap is None or trap.step != mark.step:
            return
        if trap.moment == "waiting":
            sprung = (point, outcome) == ("stored", "waiting")
        elif mark.mode or outcome == "waiting":
            return
        else:
            sprung = point == {"during": "acted", "away": "acted"}.get(trap.moment, trap.moment)
        if sprung:
            self._spring(mark, away=trap.moment == "away")
        elif (trap.moment, point) == ("during", "call"):
            threading.Timer(trap.after, self._spring, [mark]).start()

    def _spring(self, mark: Mark, *, away: bool = False) -> None:
        self._trap = None
        self._write(replace(mark, point="sprung"))
        if away:
            # The worker is left with a result that it cannot store, and then dies too.
            os.kill(self._redis_pid, signal.SIGKILL)
            threading.Timer(_AWAY_SECONDS, os.killpg, [0, signal.SIGKILL]).start()
        else:
            os.killpg(0, signal.SIGKILL)  # the group is this worker's own
        time.sleep(0.05)

    def _mark(self, point: str, lease: Lease, outcome: str) -> Mark:
        handler, record = handlers.parse(lease.handler), lease.record
        kind = step_kind(record)
        tool = name = kind if handler.kind == "agent" else handler.name
        label = f"{lease.step} {name}"
        if kind == "step":
            tool, label = f"{name}.step", f"{record['parent']} {name}: {lease.input()['name']}"
        if "root" in record or "notice" in record:
            label = f"{'child' if 'root' in record else 'notice'} {label}"
        # Run ids differ from run to run, so children and notices go by the order in which they come.
        place = f"{lease.handler}/{lease.step}"
        runs = self._runs.setdefault(place, {})
        step = f"{place}/{runs.setdefault(lease.run, len(runs))}"
        never = record["replay"] == "never"
        return Mark(point, step, lease.idempotency_key, name, tool, label, lease.mode, never, outcome, time.time())

    def _write(self, mark: Mark) -> None:
        with self._lock, self._path.open("a") as file:
            file.write(json.dumps(asdict(mark)) + "\n")
