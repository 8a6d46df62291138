"""All that is stored of one call of a workflow, read from its session's snapshot."""

from typing import Any, Literal, cast

from perdure.state.common import codec, identifiers
from perdure.state.model.events import StoredEntry
from perdure.state.model.records import Memo
from perdure.state.model.snapshot import Snapshot, record

Kind = Literal["step", "sleep", "signal", "timer", "children", "patch"]
"""The first release did not store which of 'sleep' and 'signal' a wait with a time was, so that is a 'timer'."""


class Journal:
    """A snapshot's entries by id, and by run and step, so that many workflows of one session cost one pass."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.by_id = {entry.id.decode(): entry for entry in snapshot.entries}
        self.inside: dict[tuple[str, str], list[tuple[StoredEntry, dict[str, Any]]]] = {}
        """The entries of a step's nested operations, or for an agent's request those of its calls."""
        self.own: dict[tuple[str, str], list[tuple[StoredEntry, dict[str, Any]]]] = {}
        for entry in snapshot.entries:
            if isinstance(step := (event := record(entry.event)).get("step"), str):
                self.own.setdefault((entry.run.decode(), step), []).append((entry, event))
                self.inside.setdefault((entry.run.decode(), step.rpartition(".")[0]), []).append((entry, event))

    def content(self, payload: bytes) -> Any:
        return codec.decode(self.snapshot.whole(payload))

    def arguments_of_task(self, run: str, step: str) -> Any:
        """A task that restarts has a step for each pass. None if the one before this has been trimmed."""
        if step == "1":
            return self.content(self.by_id[record(self.snapshot.hashes[f"run:{run}"][b"state"])["first"]].data)
        before = self.own.get((run, str(int(step) - 1)), ())
        return next((self.content(entry.data) for entry, event in before if event.get("restarts")), None)


class Recorded:
    def __init__(self, journal: Journal, run: str, step: str) -> None:
        self.journal, self.run, self.step = journal, run, step
        self._fields = journal.snapshot.hashes.get(f"inner:{run}:{step}", {})
        self._inputs: dict[str, bytes] = {}
        self._errors: dict[str, bytes] = {}
        self.memos: dict[str, Memo] = {}
        self.observations: list[str] = []
        self.is_finished = not self._fields
        """Then its memos are gone. They are made again from the journal, which has no sleeps."""
        for entry, event in journal.inside.get((run, step), ()):
            self._read(entry, event)
        if self.is_finished:
            for _, event in journal.own.get((run, step), ()):
                self.observations = event.get("observed", "").split(",") if "observed" in event else self.observations
        else:
            named = {field.decode(): value for field, value in self._fields.items()}
            self.memos = {id: cast(Memo, record(memo)) for id, memo in named.items() if not {"#", ":"} & set(id)}
            numbers = sorted(int(field.removeprefix("seen:")) for field in named if field.startswith("seen:"))
            self.observations = [named[f"seen:{number}"].decode() for number in numbers]

    def kind(self, operation: str) -> Kind:
        memo = self.memos[operation]
        if "total" in memo:
            return "children"
        if operation in self._inputs or "attempt" in memo:
            return "step"
        return memo.get("kind") or ("signal" if "entry" in memo or "due" not in memo else "timer")

    def step_input(self, operation: str) -> Any:
        return self.journal.content(self._inputs.get(operation, b""))

    def error(self, operation: str) -> bytes:
        payload = self._fields.get(f"{operation}:error".encode()) or self._errors.get(operation, b"")
        return self.journal.snapshot.whole(payload)

    def child(self, operation: str, index: int) -> str:
        return identifiers.child_run_id(self.run, operation, index)

    def unstarted_input(self, operation: str, index: int) -> Any:
        item = self._fields[f"{operation}#{index}".encode()]
        return self.journal.content(item[len(self.child(operation, index)) + len(identifiers.opaque("")) :])

    def _read(self, entry: StoredEntry, event: dict[str, Any]) -> None:
        operation, kind = event["step"], event.get("type")
        if kind == "intent" and entry.data:
            self._inputs.setdefault(operation, entry.data)
        if not self.is_finished or kind not in ("intent", "marker", "received", "aborted", "resolved", "spawned"):
            return
        memo = self.memos.setdefault(operation, {"digest": ""})
        if kind == "spawned":
            total = event["total"]
            memo.update({"handler": event["handler"], "total": total, "loaded": total, "started": total})
            memo["ended"] = total
        elif kind in ("marker", "received"):
            memo["entry"] = entry.id.decode()
        else:
            memo["failed"] = event.get("cause") == "failed" or event.get("decision") == "fail"
            self._errors[operation] = entry.data if kind == "aborted" else codec.encode("It was declared failed.")
        memo["at"] = int(entry.id.partition(b"-")[0])
