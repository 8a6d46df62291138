"""The transitions that a worker's process makes: claim a step, and report how its attempt ended."""

import json
from typing import Any

from perdure.state.common import codec
from perdure.state.common.identifiers import opaque
from perdure.state.model.documents import Stored
from perdure.state.model.views import idempotency_key


class Lease:
    """One attempt at one step. Its payloads are decoded on use, so that a corrupt one harms only itself."""

    __slots__ = (
        "_payloads",
        "attempt",
        "failures",
        "handler",
        "mode",
        "parent",
        "queue",
        "record",
        "revoked",
        "run",
        "session",
        "step",
    )

    def __init__(self, reply: list[Any]) -> None:
        record = self.record = json.loads(reply[0].decode())
        self._payloads = reply
        self.run: str = record["run"]
        self.session: str = record["session"]
        self.step: str = record["id"]
        self.handler: str = record["handler"]
        self.queue: str = record["queue"]
        self.attempt: int = record["attempt"]
        self.mode: str | None = record.get("mode")
        self.failures: int = record.get("checks" if self.mode == "reconcile" else "failures", 0)
        self.revoked = False
        """Set by the worker once the step has been taken from this attempt."""
        self.parent: Lease | None = None
        """Set by the worker for a nested step."""

    @property
    def idempotency_key(self) -> str:
        return idempotency_key(self.record)

    def context(self) -> dict[str, Any]:
        """What the run was submitted with: session, principal, metadata and queue."""
        return codec.decode(self._payloads[1]) or {}

    def input(self) -> Any:
        return codec.decode(self._payloads[2])

    def evidence(self) -> tuple[str | None, str | None]:
        """The error and the partial output of the attempt that a step in a special mode follows up."""
        return codec.decode(self._payloads[5]), codec.decode(self._payloads[6])

    def given(self) -> Any:
        """A refusal's note, the result that a compensation takes back, or a notice's reason."""
        return codec.decode(self._payloads[7])

    def document(self, name: str) -> Stored:
        """As it was when the attempt started."""
        fields, field = dict(zip(self._payloads[3][::2], self._payloads[3][1::2], strict=True)), opaque(name).encode()
        return Stored.read(fields.get(field), fields.get(field + b":revision"))

    def checkpoint(self) -> str | None:
        """For a model request: the entry at which the session's context starts."""
        return (self._payloads[4][0] and self._payloads[4][0].decode()) or None

    def tail(self) -> list[list[bytes]] | None:
        """For a model request that a commit handed over: the journal, from the entry that the commit named."""
        return self._payloads[4][2] if len(self._payloads[4]) > 2 else None

    def model(self) -> str | None:
        """For a model request: the model that the session was given."""
        return (self._payloads[4] and codec.decode(self._payloads[4][1])) or None


def attempt_name(lease: Lease) -> str:
    return f"{lease.run}:{lease.step}@{lease.record['fence']}"
