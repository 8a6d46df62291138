"""Answer a rerun's operations from what it keeps of the run before it."""

from typing import Any

from perdure.state.commands.nested import Operation, Progress
from perdure.state.common import codec
from perdure.state.model.observations import Observations
from perdure.state.model.reruns import KeptOperation, KeptWorkflow, name_hash

# A loop of waits in which the code never comes to a new step must not spin for ever.
_MOST_SKIPPED_WAITS = 10_000


class Kept:
    def __init__(self, step: str, kept: KeptWorkflow) -> None:
        self._step, self._operations, self._until = step, kept["operations"], kept["until"]
        self.patches = {f"{step}.{name}": is_taken for name, is_taken in kept["patches"].items()}
        self.records = kept["records"]
        self._winners = set(Observations(self.records).expected)
        self._skips_left = _MOST_SKIPPED_WAITS

    def times(self) -> dict[str, float]:
        return {f"{self._step}.{name}": each["at"] for name, each in self._operations.items() if each["at"]}

    def of(self, operation: Operation) -> KeptOperation | None:
        """It is kept by its name, whatever its arguments are now."""
        found = self._operations.get(name_hash(operation.id))
        return found if found and found["at"] and found["kind"] == operation.kind else None

    def note(self, operation: Operation) -> None:
        if operation.wait is None and name_hash(operation.id) not in self._operations:
            self._skips_left = 0

    def answer(self, operation: Operation, *, is_alone: bool) -> Progress | None:
        """The journal has no sleeps. One that comes before the first new step is over, unless it lost a race."""
        if (found := self.of(operation)) is not None:
            event: dict[str, Any] = {"attachments": found.get("attachments")}
            value = codec.encode_inline(found["value"])
            return Progress("failed" if found["failed"] else "done", codec.to_json(event), value, at=found["at"])
        has_time = operation.wait and operation.input and operation.input[1:] != [None, None]
        if has_time and operation.id in self._winners:
            return Progress("due", at=self._until)
        if has_time and is_alone and self._skips_left:
            self._skips_left -= 1
            return Progress("due", at=self._until)
        return None
