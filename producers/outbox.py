"""Submissions that wait in the app's database for its transaction to commit."""

import dataclasses
import time
from collections.abc import Awaitable
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack, overload

import sqlalchemy as sa
from sqlalchemy.orm import Session, scoped_session

from perdure.producers import submissions
from perdure.producers.outbox_relay import relay
from perdure.producers.submissions import SubmitOptions
from perdure.state.commands.client import Submission
from perdure.state.common import codec, encryption, identifiers, settings
from perdure.state.common.errors import InvalidInput
from perdure.state.model.prompts import Prompt
from perdure.state.redis.keys import Keys
from perdure.state.sql import app_tables
from perdure.state.sql.app_tables import outbox as rows

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession


class Outbox:
    """Submits a run if and only if your transaction commits. The workers of `App(outboxes=[...])` relay it."""

    def __init__(self, engine: "sa.Engine | AsyncEngine", *, namespace: str | None = None) -> None:
        self._engine = app_tables.sync_engine(engine, "Outbox")
        self._namespace = Keys(settings.clean(namespace) if isinstance(namespace, str) else namespace).namespace
        self.__perdure__ = partial(relay, self._engine, self._namespace)
        encryption.load()

    @overload
    def submit(
        self, connection: sa.Connection | Session, agent: str, prompt: Prompt, **options: Unpack[SubmitOptions]
    ) -> str: ...
    @overload
    def submit(
        self, connection: "AsyncConnection | AsyncSession", agent: str, prompt: Prompt, **options: Unpack[SubmitOptions]
    ) -> Awaitable[str]: ...
    def submit(self, connection: Any, agent: str, prompt: Prompt, **options: Unpack[SubmitOptions]) -> Any:
        """As `Client.submit`, in the connection's transaction. Await it if that is async. Returns the run's key."""
        return self._add(connection, submissions.for_agent(agent, prompt, options))

    @overload
    def enqueue(
        self, connection: sa.Connection | Session, task: str, arguments: object = None, **options: Unpack[SubmitOptions]
    ) -> str: ...
    @overload
    def enqueue(
        self,
        connection: "AsyncConnection | AsyncSession",
        task: str,
        arguments: object = None,
        **options: Unpack[SubmitOptions],
    ) -> Awaitable[str]: ...
    def enqueue(self, connection: Any, task: str, arguments: object = None, **options: Unpack[SubmitOptions]) -> Any:
        """As `Client.enqueue`, in the same way."""
        return self._add(connection, submissions.for_task(task, arguments, options))

    def _add(self, connection: Any, submission: Submission) -> Any:
        if submission.busy == "reject":
            raise InvalidInput("busy='reject' cannot refuse a run whose transaction has committed. Leave it out.")
        # The key makes it safe to relay twice, and times count from now however late that is.
        submission.key = submission.key or f"outbox:{identifiers.new_token()}"
        if submission.delay is not None:
            submission.at, submission.delay = time.time() + submission.delay, None
        if submission.deadline_in is not None:
            submission.deadline_at, submission.deadline_in = time.time() + submission.deadline_in, None
        insert = partial(self._insert, submission)
        return connection.run_sync(insert) if hasattr(connection, "run_sync") else insert(connection)

    def _insert(self, submission: Submission, given: Any) -> str | None:
        connection = given.connection() if isinstance(given, Session | scoped_session) else given
        if not isinstance(connection, sa.Connection):
            raise InvalidInput(f"An outbox was given a {type(given).__name__}: pass your Connection or Session first.")
        if connection.engine.url.database != self._engine.url.database:
            raise InvalidInput("The connection is to another database than the outbox's engine, which is relayed.")
        app_tables.create(connection, rows)
        app_tables.check_atomic(connection, "An outbox")
        fields = {
            f.name: value for f in dataclasses.fields(submission) if (value := getattr(submission, f.name)) is not None
        }
        connection.execute(rows.insert().values(namespace=self._namespace, submission=codec.encode_inline(fields)))
        return submission.key
