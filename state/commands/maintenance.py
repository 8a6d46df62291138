"""The transitions that a worker's supervisor makes: register, renew and release processes, and sweep."""

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from perdure.state.common.checks import millis
from perdure.state.common.identifiers import opaque
from perdure.state.model.trees import WORKSPACE
from perdure.state.redis.scripts import Call, ignore

LANES = ("suspect", "alone", "sole")


@dataclass(frozen=True)
class CatalogEntry:
    """What a claim must know of a handler. `queue` is where its runs go when their producer names none."""

    handler: str
    replay: str
    on_uncertain: str
    timeout: float
    queue: str | None = None
    screen: bool = False
    reconcile: bool = False
    undo: str | None = None
    reads: bool = False
    """Whether its leases carry the session's documents."""
    writes: Sequence[str] = ()
    workspace: bool = False
    """Whether it takes its turn at the session's workspace."""
    harness: bool = False
    budget: dict[str, Any] | None = None
    subscriptions: dict[str, str] | None = None
    """The handler to start for each kind of event in its runs."""
    limits: list[dict[str, Any]] | None = None
    model: dict[str, Any] | None = None
    """The gates of an agent's first model, if that is known before the step runs."""
    tenants: bool = False
    """Whether its worker has limits for tenants."""

    def fields(self) -> dict[str, Any]:
        policy: dict[str, Any] = {
            "replay": self.replay,
            "on_uncertain": self.on_uncertain,
            "timeout": millis(self.timeout),
        }
        policy |= {"screen": self.screen or None, "reconcile": self.reconcile or None, "undo": self.undo}
        writes = [*map(opaque, self.writes), *[WORKSPACE] * self.workspace]
        policy |= {"reads": self.reads or None, "writes": writes or None}
        policy |= {"converses": self.handler.startswith("agent:") or None, "budget": self.budget}
        policy |= {"harness": self.harness or None}
        policy |= {"limits": self.limits, "model": self.model, "tenants": self.tenants or None}
        return {"handler": self.handler, "queue": self.queue, "policy": policy, "subscriptions": self.subscriptions}


class Interrupted(NamedTuple):
    queue: str
    handler: str
    will_retry: bool


@dataclass
class Beat:
    unregistered: list[str]
    hung: list[str]
    interrupted: list[Interrupted]
    lane_depths: dict[str, int]
    time: float
    """The timers' clock, in seconds since the epoch."""
    more_deadlines: bool


def register(
    *,
    holder: str,
    worker: str,
    lease: float,
    unknown_grace: float,
    queues: Sequence[str],
    catalog: Sequence[CatalogEntry],
    tenant_limits: dict[str, Any] | None = None,
) -> Call[None]:
    return Call(
        "register",
        ignore,
        holder=holder,
        worker=worker,
        lease=millis(lease),
        unknown_grace=millis(unknown_grace),
        queues=queues,
        catalog=[entry.fields() for entry in catalog],
        tenant_limits=tenant_limits,
        subscriptions=next(
            (
                {"parked": e.subscriptions["parked"]}
                for e in catalog
                if "parked" in (e.subscriptions or ()) and e.subscriptions
            ),
            None,
        ),
    )


def beat(
    *, holders: Sequence[str], lease: float, interval: float, queues: Sequence[str], listed_as: str | None
) -> Call[Beat]:
    listing = listed_as and {"name": listed_as, "hostname": socket.gethostname(), "pid": os.getpid()}
    return Call(
        "beat", _beat, holders=holders, lease=millis(lease), interval=millis(interval), queues=queues, listing=listing
    )


def release(*, holder: str, cause: str, detail: str | None = None) -> Call[list[Interrupted]]:
    return Call("release", _interrupted, holder=holder, cause=cause, detail=detail)


def unlist(*, name: str, queues: Sequence[str]) -> Call[None]:
    return Call("unlist", ignore, name=name, queues=queues)


def sweep(*, cursor: str, patience: float, count: int = 100) -> Call[tuple[str, int]]:
    """Returns the next cursor, and how many steps were repaired."""
    return Call(
        "sweep", lambda reply: (reply[0].decode(), reply[1]), cursor=cursor, count=count, patience=millis(patience)
    )


def _interrupted(reply: list[list[bytes]]) -> list[Interrupted]:
    return [Interrupted(queue.decode(), handler.decode(), bool(again)) for queue, handler, again in reply]


def _beat(reply: list[Any]) -> Beat:
    unregistered, hung = ([holder.decode() for holder in holders] for holders in reply[:2])
    depths = dict(zip(LANES, reply[3], strict=True))
    return Beat(unregistered, hung, _interrupted(reply[2]), depths, reply[4] / 1000, bool(reply[5]))
