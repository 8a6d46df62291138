"""Put the sessions of an export in place. Their keys are staged first, under names that nothing else reads."""

import asyncio
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TypedDict

from perdure.state.lifecycle import writes
from perdure.state.model.records import Permit
from perdure.state.model.snapshot import Snapshot, Write, kind_of
from perdure.state.partitions import forks
from perdure.state.partitions import names as shared_names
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
def _place(
    part: ImportedPart,
    *,
    token: str,
    names: Sequence[str],
    active: str | None,
    is_last: bool,
    reserved: Sequence[str],
    permits: dict[str, Permit],
) -> Call[str]:
    """`names` are of staged keys, and `active` is the run that has the session. `reserved` are the keys and business
    keys that it takes on a cluster. Returns as `_check`, or 'expired', or 'unreserved' if a permit is void."""


@script("lifecycle.import_start")
def start(run: str, export: str) -> Call[None]: ...
@script("lifecycle.unstage")
def unstage(token: str) -> Call[None]: ...


async def check(pipeline: Pipeline, export: str, snapshot: Snapshot) -> str:
    for part in _parts(export, snapshot):
        if (verdict := await pipeline.run(_check(part))) != "ok":
            return verdict
        wanted = _shared_names(pipeline, part, [f"effect:{effect}" for effect in part["effects"]])
        others = await asyncio.gather(*(shared_names.partition_of(pipeline.all, name) for name in wanted))
        for other in set(others) - {pipeline}:
            if (verdict := await other.run(_check(part))) != "ok":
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
        wanted, verdict = _shared_names(pipeline, part, each), "unreserved"
        call = partial(_place, part, token=token, names=each, active=active, is_last=number == len(calls))
        while verdict == "unreserved":
            found = await asyncio.gather(*(shared_names.acquire(pipeline, name) for name in wanted))
            permits: dict[str, Permit] = {}
            for (name, taken), permit in zip(wanted.items(), found, strict=True):
                if isinstance(permit, shared_names.InUse):
                    return taken
                permits |= {name: permit} if permit else {}
            verdict = await pipeline.run(call(reserved=list(wanted), permits=permits))
        if verdict not in ("ok", "imported"):
            return verdict
        if verdict == "imported":
            break
    source = snapshot.own("about").get(b"source", b"").decode()
    if source and (home := pipeline.all.home_of(source)) is not pipeline:
        await home.run(forks.list_fork(source=source, fork=snapshot.session))
    return verdict


def _shared_names(pipeline: Pipeline, part: ImportedPart, keys: Sequence[str]) -> dict[str, str]:
    """Those that another partition could have too, each with the verdict for that."""
    if len(pipeline.all) == 1:
        return {}
    of_runs = {f"key:{run['key']}": run["id"] for run in part["runs"] if run["key"]}
    return of_runs | {name: "effect" for name in keys if kind_of(name) == "effect"}


def _parts(export: str, snapshot: Snapshot) -> Iterator[ImportedPart]:
    runs = [ImportedRun(id=id, key=record.get("key")) for id, record in snapshot.runs().items()]
    effects = [name.partition(":")[2] for name in snapshot.hashes if kind_of(name) == "effect"]
    for start in range(0, max(len(runs), len(effects), 1), _PER_CALL):
        end = start + _PER_CALL
        yield {"session": snapshot.session, "export": export, "runs": runs[start:end], "effects": effects[start:end]}
