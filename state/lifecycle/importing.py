"""Put the sessions of an export in place. Their keys are staged first, under names that nothing else reads."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

from perdure.state.lifecycle import writes
from perdure.state.model.snapshot import Snapshot, Write, kind_of
from perdure.state.queries.snapshots import in_groups
from perdure.state.redis.pipeline import Pipeline
from perdure.state.redis.scripts import Call, script

_STAGED_SECONDS = 86400
_PER_CALL = 200


class ImportedRun(TypedDict):
    id: str
    key: str | None


class ImportedPart(TypedDict):
    """A session of an export, with some or all of its runs and business keys."""

    session: str
    export: str
    runs: Sequence[ImportedRun]
    effects: Sequence[str]


@script("lifecycle.import_check")
def _check(part: ImportedPart) -> Call[str]:
    """Returns 'ok', 'imported' (from this very export), or what is taken: 'session', 'effect', or a run's id."""


@script("lifecycle.stage")
def _stage(page: list[Write], *, staged_seconds: int) -> Call[None]: ...


@script("lifecycle.import_place")
def _place(part: ImportedPart, *, token: str, names: Sequence[str], active: str | None, is_last: bool) -> Call[str]:
    """`names` are of staged keys, and `active` is the run that has the session. Returns as `_check`, or 'expired'."""


@script("lifecycle.import_start")
def start(run: str, export: str) -> Call[None]: ...
@script("lifecycle.unstage")
def unstage(token: str) -> Call[None]: ...


async def check(pipeline: Pipeline, export: str, snapshot: Snapshot) -> str:
    for part in _parts(export, snapshot):
        if (verdict := await pipeline.run(_check(part))) != "ok":
            return verdict
    return "ok"


async def stage(pipeline: Pipeline, token: str, snapshot: Snapshot) -> None:
    prefix = f"staged:{token}:"
    for page in writes.pages(snapshot.writes(journal=f"{prefix}journal:{snapshot.session}", prefix=prefix)):
        await pipeline.run(_stage(page.writes, staged_seconds=_STAGED_SECONDS))


async def place(pipeline: Pipeline, token: str, export: str, snapshot: Snapshot) -> str:
    """The session's own keys go first and its runs are listed last. One of ordinary size takes one script."""
    names = [f"journal:{snapshot.session}"] * bool(snapshot.entries)
    names += [name for name, content in (snapshot.hashes | snapshot.lists).items() if content]
    *early, last = list(in_groups(sorted(names, key=lambda name: snapshot.session not in name), _PER_CALL)) or [()]
    first, *later = _parts(export, snapshot)
    calls = [*((first | {"runs": ()}, each) for each in early), (first, last), *((part, ()) for part in later)]
    active = next((id for id, record in snapshot.runs().items() if record.get("turn") == "active"), None)
    for number, (part, each) in enumerate(calls, 1):
        verdict = await pipeline.run(_place(part, token=token, names=each, active=active, is_last=number == len(calls)))
        if verdict != "ok":
            return verdict
    return "ok"


def _parts(export: str, snapshot: Snapshot) -> Iterator[ImportedPart]:
    runs = [ImportedRun(id=id, key=record.get("key")) for id, record in snapshot.runs().items()]
    effects = [name.partition(":")[2] for name in snapshot.hashes if kind_of(name) == "effect"]
    for start in range(0, max(len(runs), len(effects), 1), _PER_CALL):
        end = start + _PER_CALL
        yield {"session": snapshot.session, "export": export, "runs": runs[start:end], "effects": effects[start:end]}
