"""perdure's tables in an app's own database, which it reaches through the app's SQLAlchemy engine."""

from typing import Any

import sqlalchemy as sa

from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput
from perdure.state.common.redaction import error_text

CREATING, RELAYING = 0x7065_7264_0001, 0x7065_7264_0002
"""Advisory locks of PostgreSQL."""

metadata = sa.MetaData()

outbox = sa.Table(
    "perdure_outbox",
    metadata,
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("namespace", sa.Text, nullable=False),
    sa.Column("submission", sa.LargeBinary, nullable=False),
    sa.Column("error", sa.Text),
    sqlite_autoincrement=True,  # a slow relay must not delete a later row that has the same id
)

transactions = sa.Table(
    "perdure_transactions",
    metadata,
    sa.Column("namespace", sa.Text, primary_key=True),
    sa.Column("step", sa.Text, primary_key=True),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("result", sa.LargeBinary),
    sa.Column("written", sa.BigInteger, nullable=False, index=True),
)


def sync_engine(engine: Any, what: str) -> sa.Engine:
    """The engine, or the one inside an async engine. It refuses any that cannot be used."""
    inner = getattr(engine, "sync_engine", engine)
    if not isinstance(inner, sa.Engine):
        raise InvalidInput(f"{what} was given a {type(engine).__name__}: pass a SQLAlchemy Engine or AsyncEngine.")
    checks.choice(inner.dialect.name, f"The database of {what}", ("postgresql", "sqlite"))
    if inner.dialect.name == "sqlite" and inner.url.database in (None, "", ":memory:"):
        raise InvalidInput(f"{what} was given a database in memory, which no other process can read. Use a file.")
    return inner


def check_atomic(connection: sa.Connection, what: str) -> None:
    """An app may turn SQLite's own transactions off, and then begin them itself."""
    raw = connection.connection
    is_begun = getattr(raw.driver_connection, "in_transaction", False) is True
    if not is_begun and connection.dialect.detect_autocommit_setting(raw.dbapi_connection):  # type: ignore[arg-type]
        raise InvalidInput(f"{what} needs a transaction, and the connection has isolation_level='AUTOCOMMIT'.")


def exists(connection: sa.Connection, table: sa.Table) -> bool:
    return connection.dialect.has_table(connection, table.name, connection.schema_for_object(table))


def create(connection: sa.Connection, table: sa.Table) -> None:
    """Unless it exists. Then no right to create tables is needed."""
    if exists(connection, table):
        return
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(CREATING)))
    connection.execute(sa.schema.CreateTable(table, if_not_exists=True))
    for index in table.indexes:
        connection.execute(sa.schema.CreateIndex(index, if_not_exists=True))


def problem(error: BaseException) -> str:
    """Without the statement's parameters, which SQLAlchemy adds."""
    return error_text(error.orig if isinstance(error, sa.exc.StatementError) and error.orig else error)
