"""The part of `Admin` that looks after data over time."""

import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO

from perdure.ops.admin import transfer
from perdure.ops.admin.transfer import Transferred
from perdure.producers.background import wait
from perdure.producers.client import Blocking
from perdure.producers.service import Service
from perdure.state.common import checks, identifiers
from perdure.state.common.checks import Duration
from perdure.state.common.errors import InvalidInput, NotFound
from perdure.state.lifecycle import archiver, erasure, key_rotation, migrations, moving, schedules
from perdure.state.lifecycle.archiver import Progress
from perdure.state.lifecycle.erasure import Erased
from perdure.state.lifecycle.key_rotation import KeyUse
from perdure.state.lifecycle.migrations import Migrated
from perdure.state.lifecycle.moving import Moved
from perdure.state.partitions import settings
from perdure.state.queries import runs as run_queries
from perdure.state.queries import snapshots
from perdure.state.queries.snapshots import Located
from perdure.state.redis import cluster
from perdure.state.redis.pipeline import Pipelines
from perdure.state.schedules import storage
from perdure.state.sql.archive import ARCHIVE_VARIABLE

File = str | os.PathLike[str] | IO[bytes]


def _silent(done: int, total: int | None) -> None:
    pass


class DataAdmin(Blocking):
    """`progress` is called with how much is done, and of how much if that is known."""

    def archive(self, *, idle: Duration = 86400.0, progress: Progress = _silent) -> int:
        """Move the sessions that have been idle for that long to the archive now. Returns how many."""
        if self._service.store.archive is None:
            raise InvalidInput(f"There is no archive. Set {ARCHIVE_VARIABLE}, such as to sqlite:///archive.db.")
        return wait(archiver.move_all(self._service.pipelines, checks.seconds(idle, "idle="), progress))

    def export(
        self,
        file: File,
        *,
        session: str | None = None,
        principal: str | None = None,
        all: bool = False,
        progress: Progress = _silent,
    ) -> Transferred:
        """Write a session, a principal's sessions, or all, and their schedules, as unencrypted JSON Lines."""
        holders = _holders(session, principal, all)
        try:
            sessions = wait(self._choose(session, principal, all))
        except NotFound:
            if not wait(storage.all_of(self._service.pipelines, *holders[0])):
                raise
            sessions = []
        holders += [("session", each.session) for each in sessions if not all]
        with _replacing(file) as opened:
            return wait(transfer.export(self._service.pipelines, sessions, None if all else holders, opened, progress))

    def import_(self, file: File, *, progress: Progress = _silent) -> Transferred:
        """Store an export, if all of it is sound and none of it is here. Its unfinished runs go on."""
        with seekable(file) as opened:
            return wait(transfer.Import(self._service.pipelines, opened, progress).run())

    def erase(
        self,
        *,
        session: str | None = None,
        principal: str | None = None,
        keep_forks: bool = False,
        dry_run: bool = False,
    ) -> Erased:
        """Delete a session, or a principal's sessions, with their schedules and all that came of them.

        Unfinished runs are stopped.
        """
        pipelines, (holder,) = self._service.pipelines, _holders(session, principal, None)
        # Schedules go first, or a tick could make a new session after the sessions have been chosen.
        gone = wait(schedules.erase(pipelines, holder, dry_run=dry_run))
        try:
            sessions = wait(self._choose(session, principal, None))
        except NotFound:
            sessions = []  # an earlier try may have left rows in the archive
        return wait(erasure.erase(pipelines, sessions, forks=not keep_forks, dry_run=dry_run, unscheduled=gone))

    def retention(self) -> dict[str, float]:
        """Seconds by agent or task, with '*' for the namespace. Where nothing is set, sessions are kept for ever."""

        async def read() -> dict[str, float]:
            return await self._service.pipelines.first.run(erasure.retention())

        return wait(read())

    def set_retention(self, keep: Duration | None, *, agent: str | None = None) -> None:
        """Have workers delete finished sessions that long after their last entry. None unsets it, and `math.inf` keeps
        an agent's for ever, whatever the namespace's is."""
        forever = math.inf if keep == math.inf else None
        seconds = None if keep is None else forever or checks.seconds(keep, "The retention", positive=True)
        call = erasure.retention("*" if agent is None else checks.name(agent, "agent="), seconds)
        wait(settings.change(self._service.pipelines, call))

    def encryption(self) -> KeyUse:
        return wait(key_rotation.stage(self._service.pipelines, "ask"))[0]

    def rotate_key(self, *, progress: Progress = _silent) -> int:
        """Encrypt all that is stored with this process's first key. Returns how many sessions were rewritten."""
        return wait(key_rotation.rotate(self._service.pipelines, progress))

    def migrate(self, *, progress: Progress = _silent) -> Migrated:
        """Take the namespace to this version's format. Older versions can then no longer use it."""
        return wait(migrations.migrate(self._service.pipelines, progress))

    def move(self, to: str, *, progress: Progress = _silent) -> Moved:
        """Move the namespace from its server to the cluster at that URL. Stop its workers first.

        It takes no writes from now on. If this is stopped, call it again, or `abort_move`.
        """
        with self._cluster_at(to) as target:
            return wait(moving.move(self._service.pipelines.first, target, progress))

    def abort_move(self, to: str | None = None) -> moving.Aborted:
        """Keep the namespace on its server, and delete what was copied `to` a cluster."""
        with nullcontext() if to is None else self._cluster_at(to) as target:
            return wait(moving.abort(self._service.pipelines.first, target))

    @contextmanager
    def _cluster_at(self, url: str) -> Iterator[Pipelines]:
        store = self._service.store
        if store.cluster is not None:
            raise InvalidInput(
                "The namespace is on a cluster already. Add nodes and move slots with `redis-cli --cluster`, or use "
                "`perdure export` and `perdure import` for another number of partitions."
            )
        if not checks.text(url, "The cluster's URL").strip(" \"'").startswith(cluster.SCHEMES):
            raise InvalidInput("A namespace moves to a cluster: pass redis+cluster://HOST:PORT,HOST:PORT.")
        target = Service(url, store.keys.namespace, archive="")
        try:
            yield target.pipelines
        finally:
            wait(target.close())

    async def _choose(self, session: str | None, principal: str | None, everything: bool | None) -> list[Located]:
        pipelines = self._service.pipelines
        if everything:
            return await _everywhere(pipelines, "sessions")
        if principal is not None:
            owner = identifiers.opaque(checks.text(principal, "principal="))
            owned, forks = await _everywhere(pipelines, "owned", owner), await _everywhere(pipelines, "forks", owner)
            if found := list(dict.fromkeys(forks + owned)):
                return found
            raise NotFound(f"The principal {checks.brief(principal)} has no session here. Check the namespace.")
        pipeline = await pipelines.of_session(name := checks.text(session, "session="))
        snapshot = await snapshots.read(pipeline, identifiers.opaque(name))
        if not snapshot.exists:
            raise NotFound(
                f"There is no session {checks.brief(session)} here. `perdure show RUN` names a run's session."
            )
        if snapshot.is_part:
            raise InvalidInput(
                f"{checks.brief(session)} is a child run. Name the session of its top run, which covers it."
            )
        return [Located(pipeline, snapshot.session)]


def _holders(session: str | None, principal: str | None, everything: bool | None) -> list[schedules.Holder]:
    if (session is not None) + (principal is not None) + bool(everything) != 1:
        raise InvalidInput(f"Name either a session or a principal{'' if everything is None else ', or all (--all)'}.")
    return schedules.holders(
        principal=checks.optional_text(principal, "principal="), session=checks.optional_text(session, "session=")
    )


async def _everywhere(pipelines: Pipelines, index: run_queries.Index, of: str = "") -> list[Located]:
    return [Located(each, session) for each in pipelines for session in await run_queries.index(each, index, of=of)]


@contextmanager
def seekable(file: File) -> Iterator[IO[bytes]]:
    """A pipe is copied to a temporary file, so that it can be checked before it is used."""
    if isinstance(file, str | os.PathLike):
        try:
            opened = open(file, "rb")  # noqa: SIM115
        except OSError as error:
            raise InvalidInput(f"{os.fspath(file)} cannot be read: {error.strerror}.") from None
        with opened, seekable(opened) as usable:
            yield usable
    elif file.seekable():
        yield file
    else:
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            yield copy


@contextmanager
def _replacing(file: File) -> Iterator[IO[bytes]]:
    """An export that fails leaves the file as it was. Only its owner can read a new one."""
    if not isinstance(file, str | os.PathLike):
        yield file
        return
    path, draft = Path(file), None
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as device:
                yield device
            return
        with tempfile.NamedTemporaryFile(dir=path.resolve().parent, prefix=f".{path.name}.", delete=False) as opened:
            draft = opened.name
            yield opened
            opened.flush()
            os.fsync(opened.fileno())
        os.replace(draft, path.resolve())
    except OSError as error:
        if error.errno is None:  # Redis's, not the file's
            raise
        raise InvalidInput(f"{path} cannot be written: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            os.unlink(draft or "")
