"""A large seed is stored once, as a session with no runs, and lasts for as long as a session names it.

That session may be in another partition. So it is listed as a user of the seed before it names the seed, and a review
drops a user only once it has been seen not to name it, and has had time to.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from perdure.state.common import codec
from perdure.state.common.errors import CorruptData
from perdure.state.model import trees
from perdure.state.model.snapshot import Snapshot
from perdure.state.model.trees import WORKSPACE, FilesEdit, Tree
from perdure.state.queries import snapshots
from perdure.state.queries.snapshots import Located
from perdure.state.queries.volumes import MISSING_SEED, SeedRef
from perdure.state.redis.pipeline import Pipeline, Pipelines
from perdure.state.redis.scripts import Call, script
from perdure.state.redis.wire import Token

_GRACE_MILLIS = 600_000
_uploads: WeakKeyDictionary[Pipelines, asyncio.Lock] = WeakKeyDictionary()

Content = Callable[[SeedRef], Awaitable[Any]]
"""Gives a seed's files, as a change from no files."""


class WorkspaceNotes(NamedTuple):
    seed: str
    """The shared seed that was chosen for the session."""
    disk: str
    """Tells the session's disks from those of an erased session with the same id."""
    disk_version: str
    """Changes whenever a command changes ignored files, on whichever worker."""


class SeedReview(NamedTuple):
    is_unused: bool
    head: str
    mark: str
    users: list[str]
    """Those whose grace is over, each followed by its score."""


@script("workspaces.note")
def note(
    session: str, *, seed: str | None = None, disk: str | None = None, disk_version: str | None = None
) -> Call[WorkspaceNotes]:
    """The first `seed` and the first `disk` stand."""


@script("workspaces.hold_seed")
def _hold(
    seed: str, *, user: str, grace: int, digest: str = "", files: FilesEdit | None = None, token: Token = ""
) -> Call[str | None]: ...


@script("workspaces.review_seed")
def _review(seed: str, *, gone: dict[str, str]) -> Call[SeedReview]: ...
@script("workspaces.due_seeds")
def due(seeds: Sequence[str] = ()) -> Call[list[str]]: ...


async def hold(user: Located, seed: str, *, grace: int = _GRACE_MILLIS) -> SeedRef | None:
    """None if no such seed is stored."""
    digest = await user.pipeline.all.home_of(seed).run(_hold(seed, user=_name_of(user), grace=grace))
    return SeedRef(seed, digest) if digest else None


async def store(user: Located, ref: SeedRef, content: Content) -> SeedRef:
    """Hold it, and store it if need be. Another clone of the same commit may have come first, and is then returned."""
    if found := await hold(user, ref.id):
        return found
    async with _uploads.setdefault(user.pipeline.all, asyncio.Lock()):  # a batch of sessions sends their seed once
        if found := await hold(user, ref.id):
            return found
        change, summary = await asyncio.to_thread(codec.encode, await content(ref)), codec.encode({})
        files = FilesEdit(volume=WORKSPACE, base="", whole=True, change=change, summary=summary)
        call = _hold(ref.id, user=_name_of(user), grace=_GRACE_MILLIS, digest=ref.digest, files=files)
        digest = await user.pipeline.all.home_of(ref.id).run(call)
        return SeedRef(ref.id, digest or ref.digest)


@asynccontextmanager
async def holding(user: Located, ref: SeedRef | None, content: Content) -> AsyncIterator[None]:
    """Around the write with which a session comes to name a seed."""
    if ref and await store(user, ref, content) != ref:
        raise CorruptData(MISSING_SEED)
    yield
    if ref:
        await hold(user, ref.id, grace=0)


def content(tree: Tree) -> Content:
    return lambda _: asyncio.to_thread(trees.difference, {}, tree)


def named_by(snapshot: Snapshot) -> SeedRef | None:
    return SeedRef.parse(noted.decode()) if (noted := snapshot.own("about").get(b"seed")) else None


async def read(pipelines: Pipelines, ref: SeedRef) -> Any:
    """It is read where it is, in Redis or in the archive."""
    stored = await snapshots.read(pipelines.home_of(ref.id), ref.id)
    if stored.own("about").get(b"digest") != ref.digest.encode() or not stored.entries:
        raise CorruptData(MISSING_SEED)
    return await asyncio.to_thread(codec.decode, stored.whole(stored.entries[0].data))


async def review(home: Pipeline, seed: str) -> SeedReview:
    """Drop its users that are gone, until one turns up that is not."""

    async def is_gone(user: str) -> bool:
        partition, session = user.split()
        return not (await home.all[int(partition)].run(note(session))).seed.startswith(seed)

    found = await home.run(_review(seed, gone={}))
    while users := dict(zip(found.users[::2], found.users[1::2], strict=True)):
        verdicts = await asyncio.gather(*map(is_gone, users))
        gone = {user: users[user] for user, verdict in zip(users, verdicts, strict=True) if verdict}
        found = await home.run(_review(seed, gone=gone))
        if not all(verdicts):
            break
    return found


def _name_of(user: Located) -> str:
    return f"{user.pipeline.partition} {user.session}"
