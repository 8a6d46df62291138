"""Take an outbox's rows to Redis. A row is deleted once its run is stored, and its key makes a second try harmless."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import sqlalchemy as sa

from perdure.producers.service import OUTAGE_PATIENCE
from perdure.producers.submitter import Submitter
from perdure.state.commands.client import Submission
from perdure.state.common import codec, encryption, identifiers
from perdure.state.common.errors import Conflict, CorruptData
from perdure.state.lifecycle.restore import restore_all
from perdure.state.redis.pipeline import Pipelines
from perdure.state.redis.store import Store
from perdure.state.sql import app_tables
from perdure.state.sql.app_tables import outbox as rows

T = TypeVar("T")

log = logging.getLogger("perdure.outbox")

_POLL_SECONDS, _TROUBLE_SECONDS = 0.25, 2.0
_PAGE_ROWS, _PAGE_BYTES = 200, 16 * 1024 * 1024


async def relay(engine: sa.Engine, namespace: str, store: Store, until_empty: bool) -> None:
    if namespace != store.keys.namespace:
        log.warning(
            "An outbox is for the namespace %r, so this worker of %r relays only what others wrote for its own.",
            namespace, store.keys.namespace,
        )  # fmt: skip
    carrier, last_problem = _Relay(engine, store), None
    try:
        while True:
            try:
                rest, last_problem = 0.0 if await carrier.take_page() else _POLL_SECONDS, None
            except Exception as error:
                if (problem := app_tables.problem(error)) != last_problem:
                    log.warning("An outbox could not be relayed, and its rows wait: %s", problem)
                rest, last_problem = _TROUBLE_SECONDS, problem
            if rest and until_empty:
                return
            await asyncio.sleep(rest)
    finally:
        await carrier.close()


class _Relay:
    """It has a pool of its own, since the app's may be another process's, another event loop's, or used up."""

    def __init__(self, engine: sa.Engine, store: Store) -> None:
        self._engine = sa.Engine(engine.pool.recreate(), engine.dialect, engine.url)
        self._engine.update_execution_options(**engine.get_execution_options())
        self._namespace, self._thread = store.keys.namespace, ThreadPoolExecutor(1, "perdure-outbox")
        self._pipelines = Pipelines(store, restore_all, OUTAGE_PATIENCE, replicated=bool(store.replicas))
        self._submitter = Submitter(self._pipelines)
        self._has_warned = False

    async def take_page(self) -> bool:
        """Returns whether there were any rows."""
        connection = await self._call(self._engine.connect)
        try:
            page = await self._call(self._read, connection)
            outcomes = await asyncio.gather(*(self._submit(data) for _, data in page), return_exceptions=True)
            await self._call(self._settle, connection, dict(zip((id for id, _ in page), outcomes, strict=True)))
        finally:
            await self._call(connection.close)
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
        return bool(page)

    async def close(self) -> None:
        await self._pipelines.close()
        await self._call(self._engine.dispose)
        self._thread.shutdown(wait=False)

    async def _call(self, function: Callable[..., T], *args: Any) -> T:
        if self._engine.dialect.is_async:
            return await sa.util.greenlet_spawn(function, *args)
        return await asyncio.wrap_future(self._thread.submit(function, *args))

    def _read(self, connection: sa.Connection) -> Sequence[Any]:
        if not app_tables.exists(connection, rows):
            return []
        due = rows.c.namespace == self._namespace, rows.c.error.is_(None)
        sizes = (
            sa.select(rows.c.id, sa.func.length(rows.c.submission)).where(*due).order_by(rows.c.id).limit(_PAGE_ROWS)
        )
        ids, total = list[int](), 0
        for id, size in connection.execute(sizes).all():
            if total < _PAGE_BYTES:
                ids.append(id)
                total += size
        if not (ids and self._has_turn(connection)):
            return []
        return connection.execute(
            sa.select(rows.c.id, rows.c.submission).where(rows.c.id.in_(ids), *due).order_by(rows.c.id)
        ).all()

    def _has_turn(self, connection: sa.Connection) -> bool:
        """Others would only repeat its work. One that freezes loses its connection, and with that the lock."""
        if connection.dialect.name != "postgresql":
            return True
        connection.execute(sa.select(sa.func.set_config("idle_in_transaction_session_timeout", "30s", True)))
        lock = app_tables.RELAYING + (int(identifiers.opaque(self._namespace)[:4], 16) << 47)
        return bool(connection.scalar(sa.select(sa.func.pg_try_advisory_xact_lock(lock))))

    async def _submit(self, data: bytes) -> str | None:
        """Returns why it can never be submitted, if so."""
        if encryption.ring.encrypts and not (bytes(data[:1]) == encryption.MARK or self._has_warned):
            self._has_warned = True
            log.warning(
                "An outbox has rows that are not encrypted. Set %s where they are written.", encryption.VARIABLE
            )
        try:
            await self._submitter.submit(Submission(**codec.decode(bytes(data))))
        except (Conflict, CorruptData) as error:
            return str(error)
        return None

    def _settle(self, connection: sa.Connection, outcomes: dict[int, str | BaseException | None]) -> None:
        if relayed := [id for id, outcome in outcomes.items() if outcome is None]:
            connection.execute(rows.delete().where(rows.c.id.in_(relayed)))
        for id, outcome in outcomes.items():
            if isinstance(outcome, str):
                log.error("Row %d of perdure_outbox was refused, and is kept with this error: %s", id, outcome)
                connection.execute(rows.update().where(rows.c.id == id).values(error=outcome))
        connection.commit()
