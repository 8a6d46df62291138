"""A worker's hold on one step."""

from typing import Any, NamedTuple, TypedDict

from perdure.state.common import codec
from perdure.state.common.identifiers import opaque
from perdure.state.model import attachments
from perdure.state.model.documents import Stored
from perdure.state.model.events import StoredEntry
from perdure.state.model.records import Step
from perdure.state.model.views import idempotency_key


class Granted(NamedTuple):
    """A step as it starts, with the payloads that its attempt needs."""

    record: Step
    context: bytes = b""
    """What the run was submitted with."""
    input: bytes = b""
    """The first lease of a nested step has neither, since its worker has both."""
    memos: int = 0
    """The size of its tool's hash of memos."""
    documents: dict[bytes, bytes] | None = None
    """The session's, if its handler reads any."""
    checkpoint: str | None = None
    """For a model request: the entry at which the session's context starts."""
    model: bytes = b""
    """For a model request: the model that the session was given."""
    tail: list[StoredEntry] | None = None
    """For a model request that a commit handed over: the journal, from the entry that the commit named."""
    error: bytes = b""
    """Of the attempt that a step in a special mode follows up."""
    output: bytes = b""
    """The partial output of that attempt."""
    given: bytes = b""
    """A refusal's note, the result that a compensation takes back, or a notice's reason."""
    handed: str | None = None
    """For a model request: as in a `Commit`."""
    kept: bytes = b""
    """For the first step of a rerun."""


class Fence(TypedDict):
    """Names one attempt."""

    run: str
    step: str
    fence: str


class Lease:
    """One attempt at one step. Its payloads are decoded on use, so that a corrupt one harms only itself."""

    __slots__ = (
        "attempt", "failures", "granted", "handler", "known_input", "mode", "parent", "partition", "queue", "record",
        "revoked", "run", "session", "step",
    )  # fmt: skip

    def __init__(self, reply: Granted) -> None:
        record = self.record = reply.record
        self.granted = reply
        self.run, self.session, self.step = record["run"], record["session"], record["id"]
        self.handler, self.queue, self.attempt = record["handler"], record["queue"], record["attempt"]
        self.mode: str | None = record.get("mode")
        self.failures = record.get("checks", 0) if self.mode == "reconcile" else record.get("failures", 0)
        self.revoked = False
        """Set by the worker once the step has been taken from this attempt."""
        self.partition = 0
        """Set by the worker, which knows where it asked."""
        self.parent: Lease | None = None
        self.known_input: Any = None
        """Both are set by the worker for a nested step."""

    def fields(self) -> Fence:
        return {"run": self.run, "step": self.step, "fence": self.record["fence"]}

    @property
    def idempotency_key(self) -> str:
        return idempotency_key(self.record)

    def context(self) -> dict[str, Any]:
        return codec.decode((self.parent or self).granted.context) or {}

    def input(self) -> Any:
        return codec.decode(self.granted.input) if self.granted.input else self.known_input

    def evidence(self) -> tuple[str | None, str | None]:
        return codec.decode(self.granted.error), codec.decode(self.granted.output)

    def given(self) -> Any:
        return attachments.restore(codec.decode(self.granted.given), self.record.get("attachments"))

    def document(self, name: str) -> Stored:
        """As it was when the attempt started."""
        fields, field = self.granted.documents or {}, opaque(name).encode()
        return Stored.read(fields.get(field), fields.get(field + b":revision"))

    def kept(self) -> dict[str, Any] | None:
        return codec.decode(self.granted.kept) if self.granted.kept else None

    def checkpoint(self) -> str | None:
        return self.granted.checkpoint or None

    def tail(self) -> list[StoredEntry] | None:
        return self.granted.tail

    def model(self) -> str | None:
        return codec.decode(self.granted.model) or None


def attempt_name(lease: Lease) -> str:
    return f"{lease.run}:{lease.step}@{lease.record['fence']}"
