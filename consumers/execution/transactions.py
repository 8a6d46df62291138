"""`ctx.transaction`: a safe step whose result is committed in the app's database, together with its effect.

An attempt first takes the step's row, which holds any other attempt off until it commits or rolls back. The row has the
latest attempt's number, so one that was given up for dead cannot act after a later one has failed.
"""

import asyncio
import inspect
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from perdure.consumers.definitions.callables import bound_values
from perdure.consumers.definitions.context import nested_step
from perdure.consumers.definitions.hooks import ask
from perdure.consumers.definitions.retry import is_transient
from perdure.consumers.definitions.tool import is_async
from perdure.consumers.errors import ToolError, Transient
from perdure.consumers.execution.function_attempt import FunctionAttempt
from perdure.state.common import checks, codec, redaction
from perdure.state.common.errors import InvalidInput
from perdure.state.model.status_text import COMMITTED_EARLY
from perdure.state.queries import runs as run_queries
from perdure.state.sql import app_tables
from perdure.state.sql.app_tables import transactions as rows

T = TypeVar("T")

log = logging.getLogger("perdure.step")

KEPT_SECONDS = 86400
_PRUNE_SECONDS, _PRUNED_ROWS, _ASK_SECONDS = 60.0, 500, 1.0
_PASSING = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError)
# Deadlocks and failures to serialize, which asyncpg gives no class of their own.
_PASSING_STATES = ("40001", "40P01")

# The result while the function runs. Nobody sees it, unless the function commits past SQLAlchemy.
_UNFINISHED = b"-"

_next_pruning: WeakKeyDictionary[sa.Engine, float] = WeakKeyDictionary()


class _CommittedEarly(ToolError):
    pass


def step_for(engine: Any, function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    inner = app_tables.sync_engine(engine, "ctx.transaction")
    if not callable(function):
        raise InvalidInput(f"ctx.transaction was given {checks.brief(function)}: pass a function, without calling it.")
    if is_async(function) != (engine is not inner):
        raise InvalidInput("ctx.transaction needs an async function for an AsyncEngine, and a plain one for an Engine.")

    async def transact(*args: Any, **kwargs: Any) -> Any:
        attempt = _Transaction(engine, inner, cast(FunctionAttempt, nested_step.get()))
        with redaction.hiding(bound_values(function)):
            return codec.decode(await attempt.run(lambda connection: function(connection, *args, **kwargs)))

    return transact


class _Transaction:
    def __init__(self, engine: Any, inner: sa.Engine, attempt: FunctionAttempt) -> None:
        self._engine, self._inner, self._attempt = engine, inner, attempt
        self._namespace = attempt.runtime.pipeline.keys.namespace
        self._step = f"{attempt.lease.run}:{attempt.lease.step}"
        self._is_own = rows.c.namespace == self._namespace, rows.c.step == self._step
        self._is_acting = False

    async def run(self, work: Callable[[Any], Any]) -> bytes:
        if self._inner not in _next_pruning:
            try:
                await self._in_transaction(lambda connection: app_tables.create(connection, rows))
            except Exception as error:
                raise Transient(f"its table could not be made: {app_tables.problem(error)}") from None
        if time.monotonic() >= _next_pruning.get(self._inner, 0):
            try:
                await self._prune()
            except Exception as error:
                log.warning("perdure_transactions could not be pruned: %s", app_tables.problem(error))
        try:
            if self._engine is self._inner:
                return await self._in_transaction(partial(self._act, work))
            async with self._engine.begin() as connection:
                if (stored := await connection.run_sync(self._begin)) is None:
                    stored = await connection.run_sync(self._store, await work(connection))
            return cast(bytes, stored)
        except Exception as error:
            return await self._after(error)

    def _act(self, work: Callable[[Any], Any], connection: sa.Connection) -> bytes:
        return self._begin(connection) or self._store(connection, work(connection))

    def _begin(self, connection: sa.Connection) -> bytes | None:
        app_tables.check_atomic(connection, "ctx.transaction")
        if (stored := self._take_row(connection)) is None:
            connection.execute(rows.update().where(*self._is_own).values(result=_UNFINISHED))
            sa.event.listen(connection, "commit", self._refuse_commit)
            self._is_acting = True
        return stored

    def _store(self, connection: sa.Connection, value: Any) -> bytes:
        if inspect.isawaitable(value) or inspect.isgenerator(value):
            raise InvalidInput("The function of ctx.transaction gave work that has yet to run. Have it do the work.")
        value = list(map(_plain_row, value)) if isinstance(value, list) else _plain_row(value)
        result = codec.encode_inline(codec.plain_result(value, self._attempt.tool.name)[0])
        connection.execute(rows.update().where(*self._is_own).values(result=result))
        self._is_acting = False
        return result

    def _refuse_commit(self, connection: sa.Connection) -> None:
        if self._is_acting:
            connection.connection.rollback()  # SQLAlchemy would take it as ended, and pool the connection as it is
            raise InvalidInput("The function of ctx.transaction must not commit. That happens when it returns.")

    def _take_row(self, connection: sa.Connection) -> bytes | None:
        """Returns the result, if an attempt has committed one."""
        number, now = self._attempt.lease.attempt, int(time.time())
        insert = (postgresql if connection.dialect.name == "postgresql" else sqlite).insert(rows)
        take = insert.values(
            namespace=self._namespace, step=self._step, attempt=number, written=now
        ).on_conflict_do_update(
            index_elements=list(rows.primary_key),
            set_={"attempt": number, "written": now},
            where=rows.c.result.is_(None) & (rows.c.attempt < number),
        )
        if connection.execute(take.returning(rows.c.attempt)).first():
            return None
        if (stored := connection.scalar(sa.select(rows.c.result).where(*self._is_own))) is None:
            raise Transient("a later attempt has taken its place")
        if bytes(stored) == _UNFINISHED:
            raise _CommittedEarly(
                f"{COMMITTED_EARLY}, as COMMIT and executescript do, and then did not "
                "finish. Some of its work is stored, so it is not run again."
            )
        return bytes(stored)

    async def _after(self, error: Exception) -> bytes:
        """The commit may have happened although it raised, and so may an earlier attempt's."""
        why = app_tables.problem(error)
        try:
            if stored := await self._in_transaction(self._take_row):
                return stored
        except _CommittedEarly:
            raise
        except Exception:
            raise Transient(why) from None
        if isinstance(error, ToolError | Transient):
            raise error
        is_passing = isinstance(error, _PASSING) or is_transient(self._attempt.tool.retry, error)
        if is_passing or getattr(getattr(error, "orig", None), "sqlstate", None) in _PASSING_STATES:
            raise Transient(why) from None
        raise ToolError(why) from (None if isinstance(error, sa.exc.StatementError) else error)

    async def _in_transaction(self, work: Callable[[sa.Connection], T]) -> T:
        def whole() -> T:
            with self._inner.begin() as connection:
                return work(connection)

        if self._engine is not self._inner:
            return await sa.util.greenlet_spawn(whole)
        return cast(T, await ask(self._attempt.runtime.threads, whole))

    async def _prune(self) -> None:
        """Delete the old rows of steps that can have no more attempts."""
        _next_pruning[self._inner], now = time.monotonic() + _PRUNE_SECONDS, int(time.time())
        are_old = rows.c.namespace == self._namespace, rows.c.written < now - KEPT_SECONDS
        listing = sa.select(rows.c.step).where(*are_old).limit(_PRUNED_ROWS)
        if not (old := await self._in_transaction(lambda connection: list(connection.scalars(listing)))):
            return
        async with asyncio.timeout(_ASK_SECONDS):
            by_partition = await self._attempt.runtime.pipeline.all.run_everywhere(run_queries.unfinished(old))
        needed = [step for each in by_partition for step in each]

        def prune(connection: sa.Connection) -> None:
            connection.execute(rows.update().where(*are_old, rows.c.step.in_(needed)).values(written=now))
            connection.execute(rows.delete().where(*are_old, rows.c.step.in_(old)))

        await self._in_transaction(prune)
        if len(old) == _PRUNED_ROWS:
            _next_pruning[self._inner] = 0


def _plain_row(value: Any) -> Any:
    return tuple(value) if isinstance(value, sa.Row) else value
