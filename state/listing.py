"""Lists of runs, and batches. `batch` is the opaque form of a batch's name."""

from dataclasses import dataclass
from typing import Any

from perdure.state import handlers, reads
from perdure.state.checks import millis
from perdure.state.pipeline import Pipeline
from perdure.state.scripts import Call
from perdure.state.views import RunInfo, Status

_ENDED = (Status.DONE, Status.FAILED, Status.CANCELLED)


@dataclass(frozen=True)
class BatchCounts:
    total: int
    done: int
    failed: int
    cancelled: int

    @property
    def unfinished(self) -> int:
        return self.total - self.done - self.failed - self.cancelled


def batch(batch: str, offset: int) -> Call[tuple[BatchCounts, list[str]]]:
    """Its counts, and the next of its runs in the order in which they ended."""

    def parse(reply: list[Any]) -> tuple[BatchCounts, list[str]]:
        return BatchCounts(reply[0], *(int(count or 0) for count in reply[1])), [run.decode() for run in reply[2]]

    return Call("read_batch", parse, batch=batch, offset=offset)


async def page(
    pipeline: Pipeline,
    *,
    limit: int,
    cursor: str | None = None,
    name: str | None = None,
    status: str | None = None,
    batch: str | None = None,
    since: float | None = None,
    until: float | None = None,
) -> tuple[list[RunInfo], str | None]:
    """Runs, newest first, and the cursor of the next page. `status` may also be 'unfinished'."""
    found: list[RunInfo] = []
    before = cursor or (None if until is None else f"{max(millis(until), 0):014}")
    while before != "":
        following, members = await pipeline.run(
            Call(
                "read_list",
                tuple,
                before="+" if before is None else f"({before}",
                after="-" if since is None else f"[{max(millis(since), 0):014}",
                batch=batch,
                handlers=name and {handlers.for_agent(name): True, handlers.for_task(name): True},
                status=status and (status if status in _ENDED else "unfinished"),
            )
        )
        listed = {member.decode().partition(":")[2]: member.decode() for member in members}
        ids, step = list(listed), min(limit, 200)
        for start in range(0, len(ids), step):
            for info in await pipeline.run(reads.runs(ids[start : start + step])):
                if status in (None, "unfinished", info.status):
                    found.append(info)
                    if len(found) == limit:
                        return found, listed[info.id]
        before = following.decode()
    return found, None
