"""The transitions that a running tool makes for itself: its own steps, waits and child runs."""

import json
from dataclasses import dataclass
from typing import Any

from perdure.state.common import codec, identifiers
from perdure.state.common.checks import millis
from perdure.state.model.leases import Lease
from perdure.state.redis.scripts import Call


@dataclass(frozen=True, slots=True)
class Operation:
    """One named thing that a tool does. `digest` must be the same whenever the tool comes to it."""

    lease: Lease
    id: str
    digest: str

    @classmethod
    def named(cls, lease: Lease, name: str, input: Any) -> "Operation":
        return cls(lease, f"{lease.step}.{identifiers.opaque(name)[:16]}", codec.fingerprint(input)[:16])

    def call(self, script: str, **named: Any) -> Call["Progress"]:
        lease = self.lease
        return Call(
            script, Progress, run=lease.run, step=lease.step, fence=lease.record["fence"], operation=self.id,
            digest=self.digest, **named,
        )  # fmt: skip


class Progress:
    """How far an operation has come. Each script lists its `state`s."""

    __slots__ = ("_reply", "state")

    def __init__(self, reply: list[Any]) -> None:
        self.state: str = reply[0].decode()
        self._reply = reply

    def result(self) -> Any:
        return codec.decode(self._reply[2], json.loads(self._reply[1]).get("hash"))

    def ok(self) -> bool:
        return bool(json.loads(self._reply[1]).get("ok", True))

    def error(self) -> str:
        return str(codec.decode(self._reply[1]))

    def lease(self) -> Lease:
        return Lease(self._reply[1])

    def offset(self) -> int:
        return int(self._reply[1])


def step(
    operation: Operation, *, input: Any, replay: str, reconcile: bool, timeout: float, **shown: Any
) -> Call[Progress]:
    return operation.call(
        "inner_step",
        token=identifiers.new_token(),
        input=codec.encode(input),
        replay=replay,
        reconcile=reconcile,
        timeout=millis(timeout),
        **shown,
    )


def call(operation: Operation, *, handler: str, queue: str, input: Any, timeout: float) -> Call[Progress]:
    return operation.call(
        "inner_call", handler=handler, queue=queue, input=codec.encode(input), timeout=millis(timeout)
    )


def wait(operation: Operation, *, delay: float | None, at: float | None, signal: str | None) -> Call[Progress]:
    return operation.call(
        "inner_wait",
        delay=None if delay is None else millis(delay),
        at=None if at is None else millis(at),
        signal=None if signal is None else identifiers.opaque(signal),
    )


@dataclass(frozen=True)
class Children:
    """The runs that one operation starts. `context` is what each inherits."""

    handler: str
    inputs: list[Any]
    limit: int
    context: dict[str, Any]


_PAGE_ITEMS, _PAGE_BYTES = 200, 4 * 1024 * 1024


def children(operation: Operation, wanted: Children, offset: int | None) -> Call[Progress]:
    """With an `offset`, it carries a page of inputs."""
    items, size = [], 0
    for index in range(offset, min(offset + _PAGE_ITEMS, len(wanted.inputs))) if offset is not None else ():
        run = identifiers.child_run_id(operation.lease.run, operation.id, index)
        payload = (run + identifiers.opaque(run)).encode() + codec.encode(wanted.inputs[index])
        items.append({"payload": payload})
        if (size := size + len(payload)) > _PAGE_BYTES:
            break
    return operation.call(
        "inner_children",
        total=len(wanted.inputs),
        limit=wanted.limit,
        handler=wanted.handler,
        step_input=not wanted.handler.startswith("agent:"),
        context=codec.encode(wanted.context),
        offset=offset,
        items=items,
    )
