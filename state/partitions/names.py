"""Reserve a key or a business key for the partition that is to use it. lib/partitions/names.lua has the protocol."""

from typing import Literal, NamedTuple

from perdure.state.model.records import Permit
from perdure.state.redis.pipeline import Pipeline, Pipelines
from perdure.state.redis.scripts import Call, script


class Reservation(NamedTuple):
    partition: int
    version: str | None = None
    """None at the name's home, which needs no reservation."""
    since: str | None = None
    cut_as: str | None = None


class Use(NamedTuple):
    state: Literal["free", "run", "owned", "done", "erased", "missing"]
    """A key has a 'run'. The others are a business key's, which is 'missing' if its result is."""
    by: str | None = None
    """The run, or the step that owns it. If it is free, the idempotency key of a call that was interrupted."""
    fingerprint: str = ""
    marker: str = ""
    result: bytes = b""
    excerpt: bytes = b""


class InUse(NamedTuple):
    pipeline: Pipeline
    use: Use


@script("partitions.request_name")
def _request(name: str) -> Call[str | None]: ...
@script("partitions.reserve")
def _reserve(name: str, *, partition: int, vacated: str | None, cut_as: str | None) -> Call[Reservation]: ...
@script("partitions.vacate")
def _vacate(name: str, *, since: str | None, cut_as: str | None) -> Call[Use]: ...
@script("partitions.reserved_for")
def _reserved_for(name: str) -> Call[int]: ...


def _home(pipelines: Pipelines, name: str) -> Pipeline:
    return pipelines.home_of(name.partition(":")[2])


async def partition_of(pipelines: Pipelines, name: str) -> Pipeline:
    """The only one in which the name can be in use. It writes nothing."""
    return pipelines[await _home(pipelines, name).run(_reserved_for(name))] if len(pipelines) > 1 else pipelines.first


async def acquire(pipeline: Pipeline, name: str) -> Permit | InUse | None:
    """None if the partition needs no permit. A script that then uses the name checks that this still holds."""
    if len(pipeline.all) == 1 or (permit := await pipeline.run(_request(name))) is None:
        return None
    return await reserve(pipeline, name, permit)


async def reserve(pipeline: Pipeline, name: str, permit: str) -> Permit | InUse:
    home, vacated, cut_as = _home(pipeline.all, name), None, None
    while True:
        found = await home.run(_reserve(name, partition=pipeline.partition, vacated=vacated, cut_as=cut_as))
        if found.partition == pipeline.partition:
            return Permit(id=permit, since=found.since or "", cut_as=found.cut_as)
        other = pipeline.all[found.partition]
        use = await other.run(_vacate(name, since=found.since, cut_as=found.cut_as))
        if use.state != "free":
            return InUse(other, use)
        vacated, cut_as = found.version, use.by
