"""Delete what a task did before its restarts, so that one which runs for ever stays the same size.

The pass before the present one is kept, for readers who are a little behind and for whoever looks into a failure.
"""

import random
from collections.abc import Iterator
from typing import Any, TypedDict

from perdure.state.common import identifiers
from perdure.state.lifecycle import erasure
from perdure.state.model.events import StoredEntry, entry_order
from perdure.state.model.leases import Lease
from perdure.state.model.snapshot import Snapshot, record
from perdure.state.queries import snapshots
from perdure.state.redis.pipeline import Pipeline
from perdure.state.redis.scripts import Call, script

# A fork is made from these, and the session's documents outlive a pass.
_KEPT = ("input", "document", "files")
_ENTRIES_AT_ONCE, _SECOND_LOOKS = 200, 20


class Trimmed(TypedDict):
    id: str
    values: list[str]
    """The references of the large values that go with the entry."""


@script("worker.trim")
def _trim(lease: Lease, *, head: str, entries: list[Trimmed]) -> Call[bool]:
    """`head` is the last entry that the caller has read. False if the lease is lost."""


async def trim(pipeline: Pipeline, lease: Lease) -> None:
    """It may be interrupted anywhere: a child goes before the entry that names it, and later entries go first."""
    snapshot = await snapshots.read(pipeline, lease.session)
    own = [(entry, record(entry.event)) for entry in snapshot.entries if entry.run.decode() == lease.run]
    restarts = [place for place, (_, event) in enumerate(own) if event.get("restarts")]
    if not restarts[1:]:
        return
    old, passes = [], own[: restarts[-2] + 1]
    times = range(entry_order(passes[0][0].id.decode())[0], entry_order(own[restarts[-1]][0].id.decode())[0])
    await _erase(pipeline, snapshot.members("derived"), times)  # the runs of its notices
    # Children that stayed before are mostly there to stay, so a pass looks at only a few of them again.
    stayed = [
        entry.id for entry, event in passes if event.get("type") == "spawned" and _pass_of(event) < int(lease.step) - 2
    ]
    passed_over = set(random.sample(stayed, max(len(stayed) - _SECOND_LOOKS, 0)))
    for entry, event in passes:
        if entry.id in passed_over:
            continue
        if event.get("type") == "spawned":
            runs = identifiers.child_run_ids(lease.run, event["step"], event["total"])
            children = list(map(identifiers.opaque, runs))
            # An effect that a child has handed over since can still be undone, which takes the child's journal.
            if snapshot.lists.get(f"undo:{lease.run}") or not await _erase(pipeline, children):
                continue
        if event.get("type") not in _KEPT:
            old.append(entry)
    for page in snapshots.in_groups(list(_with_values(snapshot, old))[::-1], _ENTRIES_AT_ONCE):
        if not await pipeline.run(_trim(lease, head=snapshot.head, entries=list(page))):
            return


def _pass_of(event: dict[str, Any]) -> int:
    return int(event["step"].partition(".")[0])


async def _erase(pipeline: Pipeline, sessions: list[str], times: range = range(2**63)) -> bool:
    """Those whose last entry is of these times. Returns whether all are gone.

    One that has yet to end stays, and so does one that has the result of a business key.
    """
    are_gone = True
    for group in snapshots.in_groups(sessions):
        _, heads = await snapshots.heads(pipeline, group)
        stored = ((session, head.entry) for session, head in zip(group, heads, strict=True) if head.entry)
        if left := [(session, head) for session, head in stored if entry_order(head)[0] in times]:
            are_gone &= (await erasure.expire(pipeline, left, keep_results=True)).sessions == len(left)
    return are_gone


def _with_values(snapshot: Snapshot, old: list[StoredEntry]) -> Iterator[Trimmed]:
    """Equal values are stored once, so each goes with the first entry that has it, if nothing else does."""
    ids = {entry.id for entry in old}
    used = {payload for entry in snapshot.entries if entry.id not in ids for payload in (entry.data, entry.extra)}
    used.update(payload for fields in snapshot.hashes.values() for payload in fields.values())
    for entry in old:
        own = {payload for payload in (entry.data, entry.extra) if payload.startswith(b"@")} - used
        used |= own
        yield Trimmed(id=entry.id.decode(), values=[reference.decode() for reference in own])
