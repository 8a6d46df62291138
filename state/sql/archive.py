"""The SQL side of the archive: rows of bytes, in SQLite or PostgreSQL. It knows nothing of what they hold."""

import asyncio
import os
import re
import secrets
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from perdure.state.common import settings, urls
from perdure.state.common.errors import ArchiveUnavailable, InvalidInput
from perdure.state.common.redaction import error_text

T = TypeVar("T")

ARCHIVE_VARIABLE = "PERDURE_ARCHIVE_URL"

_PART_BYTES = 8 * 1024 * 1024
_PATIENCE_SECONDS = 60
_TABLES = (
    "create table if not exists perdure_archive (only_row integer primary key, id text not null)",
    "create table if not exists perdure_sessions (binding text, session text, version bigint, part integer, "
    "data bytea not null, primary key (binding, session, version, part))",
)


class Archive:
    """A namespace's *binding* is the archive's id, a dash, and a random part of its own. So namespaces and servers can
    share one archive, and a process that was given another archive finds out before it reads or writes."""

    def __init__(self, url: str) -> None:
        url = settings.clean(url) if isinstance(url, str) else ""
        self._url, self._pid, self._secrets = url, 0, list[str]()
        self._lines: list[_Line] = []
        scheme, _, rest = url.partition("://")
        if scheme == "sqlite" and rest.startswith("/") and rest != "/" and ":memory:" not in url:
            self._path: Path | None = _sqlite_path(rest[1:])
            self.location = str(self._path)
        elif scheme in ("postgres", "postgresql"):
            self._path, (self.location, self._secrets) = None, _read_postgres_url(url)
        else:
            raise InvalidInput(
                "The archive's URL is not valid. Use sqlite:///RELATIVE/PATH, sqlite:////ABSOLUTE/PATH or "
                "postgresql://USER:PASSWORD@HOST/DATABASE."
            )

    def close(self) -> None:
        """The next use opens it again."""
        if self._pid == os.getpid():
            self._pid = 0
            for line in self._lines:
                with suppress(RuntimeError):  # the interpreter is exiting
                    line.thread.submit(line.close)
                line.thread.shutdown(wait=False)

    async def new_binding(self) -> str:
        return await self._run(None, False, lambda line: f"{line.archive_id}-{secrets.token_hex(4)}")

    async def check(self, binding: str) -> None:
        await self._run(binding, False, lambda line: line.execute("select 1"))

    async def read(self, binding: str, session: str, version: int) -> bytes:
        """Empty if there is no such version."""
        query = "select data from perdure_sessions where binding = ? and session = ? and version = ? order by part"
        rows = await self._run(binding, False, lambda line: line.execute(query, (binding, session, version)).fetchall())
        return b"".join(data for (data,) in rows)

    async def write(self, binding: str, sessions: Sequence[tuple[str, int, bytes]]) -> None:
        rows = [
            (binding, session, version, part, data[start : start + _PART_BYTES])
            for session, version, data in sessions
            for part, start in enumerate(range(0, len(data), _PART_BYTES))
        ]
        statement = "insert into perdure_sessions values (?, ?, ?, ?, ?) on conflict do nothing"
        await self._run(binding, True, lambda line: line.execute_many(statement, rows))

    async def delete(self, binding: str, sessions: Sequence[tuple[str, int, int, int]]) -> int:
        """Of each session, the versions from one number to another, but for the third. Returns how many rows went."""
        statement = "delete from perdure_sessions "
        statement += "where binding = ? and session = ? and version between ? and ? and version != ?"
        return await self._run(
            binding, True, lambda line: line.execute_many(statement, [(binding, *s) for s in sessions])
        )

    async def _run(self, binding: str | None, writes: bool, work: Callable[["_Line"], T]) -> T:
        if self._pid != os.getpid():
            # One for reading, so that a wake does not queue behind a move.
            self._pid, self._lines = os.getpid(), [_Line(self._url, self._path) for _ in "rw"]
        line = self._lines[writes]

        def transact() -> T:
            line.open()
            if binding is not None and binding.partition("-")[0] != line.archive_id:
                raise ArchiveUnavailable(
                    f"This namespace's sessions are in another archive than {self.location}. Check {ARCHIVE_VARIABLE}."
                )
            answer = work(line)
            line.connection.commit()
            return answer

        def attempt() -> T:
            was_open = line.connection is not None
            try:
                return transact()
            except Exception:
                line.close()
                if not was_open:
                    raise
            return attempt()  # the connection may only have gone stale

        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                return await asyncio.wrap_future(line.thread.submit(attempt))
        except ArchiveUnavailable:
            raise
        except Exception as error:
            why = " ".join(error_text(error, named=False).split())
            for secret in self._secrets:
                why = why.replace(secret, "***")
            raise ArchiveUnavailable(
                f"The archive ({self.location}) cannot be used: {why.rstrip('.')}. Only archived sessions wait for it."
            ) from None


class _Line:
    """One connection, and the thread that uses it."""

    def __init__(self, url: str, path: Path | None) -> None:
        self._url, self._path = url, path
        self.thread = ThreadPoolExecutor(1, "perdure-archive")
        self.connection: Any = None
        self.archive_id = ""

    def open(self) -> None:
        if self.connection is not None:
            return
        if self._path is None:
            self.connection = _psycopg().connect(self._url, connect_timeout=5, tcp_user_timeout=15_000)
            # Redis drops a session as soon as its rows are committed.
            self.execute(
                "select set_config('synchronous_commit', 'on', false) "
                "where current_setting('synchronous_commit') = 'off'"
            )
            known = self.execute("select to_regclass('perdure_sessions')").fetchone()[0]
        else:
            if not self._path.exists():
                self._path.touch(0o600)
            self.connection = sqlite3.connect(self._path, timeout=30, check_same_thread=False)
            # With a write-ahead log, or without secure_delete, erased rows would linger in the files.
            for setting in ("journal_mode = delete", "synchronous = extra", "secure_delete = on"):
                self.execute(f"pragma {setting}")
            known = self.execute("select 1 from sqlite_master where name = 'perdure_sessions'").fetchone()
        if not known:
            self._create()
        self.archive_id = self.execute("select id from perdure_archive").fetchone()[0]

    def close(self) -> None:
        connection, self.connection = self.connection, None
        with suppress(Exception):
            connection.close()

    def execute(self, statement: str, values: Sequence[Any] = ()) -> Any:
        return self.connection.execute(self._dialect(statement), values)

    def execute_many(self, statement: str, rows: Sequence[Sequence[Any]]) -> int:
        (cursor := self.connection.cursor()).executemany(self._dialect(statement), rows)
        return max(int(cursor.rowcount), 0)

    def _create(self) -> None:
        # Several processes may come first at once.
        self.execute("begin immediate" if self._path else "select pg_advisory_xact_lock(7365726475)")
        for table in _TABLES:
            self.execute(table)
        self.execute("insert into perdure_archive values (1, ?) on conflict do nothing", (secrets.token_hex(8),))
        self.connection.commit()

    def _dialect(self, statement: str) -> str:
        return statement.replace("bytea", "blob") if self._path else statement.replace("?", "%s")


def _sqlite_path(text: str) -> Path:
    path = Path(unquote(text)).resolve()
    if os.path.exists(path):
        return path
    if "?" in text:
        raise InvalidInput("The archive's URL is not valid: sqlite:/// takes a path and no options.")
    # The first release took a line end for part of the file's name.
    return next((named for end in ("\n", "\r", "\r\n") if os.path.exists(named := Path(f"{path}{end}"))), path)


def _read_postgres_url(url: str) -> tuple[str, list[str]]:
    """Where it leads, and its secrets. libpq ends a password at its first @ or /, and its errors quote the URL."""
    psycopg, rest = _psycopg(), url.partition("://")[2]
    credentials = found[0] if (found := re.match(r"[^@/]*@", rest)) else ""
    place = rest.removeprefix(credentials).partition("?")[0]
    is_split = "@" in place or re.search(r"[?&](?:password|user)=", credentials)
    if not is_split and not urls.is_ambiguous(f"postgresql://{'USER:@' * bool(credentials)}{rest[len(credentials) :]}"):
        with suppress(psycopg.Error, ValueError):
            options = psycopg.conninfo.conninfo_to_dict(url)
            if re.fullmatch(r"[0-9,]*", options.get("port", "")):
                return f"PostgreSQL at {place}", [v for name, v in options.items() if "password" in name and v]
    raise InvalidInput(
        "The archive's URL is not valid. Use postgresql://USER:PASSWORD@HOST/DATABASE with only libpq's options, "
        f"and {urls.ENCODE}."
    )


def _psycopg() -> Any:
    try:
        import psycopg
    except ImportError:
        raise InvalidInput("The archive is in PostgreSQL. Install perdure with its 'postgres' extra.") from None
    return psycopg
