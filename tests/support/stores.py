"""Look at what Redis and an archive hold, without perdure's help."""

import os
import pwd
import shutil
import signal
import sqlite3
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from support import eventually
from support.server import die_with_parent, free_port

_READS = {
    b"string": lambda raw, key: raw.get(key),
    b"hash": lambda raw, key: sorted(raw.hgetall(key).items()),
    b"list": lambda raw, key: raw.lrange(key, 0, -1),
    b"set": lambda raw, key: sorted(raw.smembers(key)),
    b"zset": lambda raw, key: raw.zrange(key, 0, -1, withscores=True),
    b"stream": lambda raw, key: [(id, list(fields.items())) for id, fields in raw.xrange(key)],
    b"none": lambda raw, key: None,
}


def everything(raw):
    return {
        key.decode(): (kind.decode(), _READS[kind](raw, key)) for key in sorted(raw.keys()) for kind in [raw.type(key)]
    }


def keys_with(raw, text):
    return [key for key, content in everything(raw).items() if text in f"{key} {content}"]


class SqliteArchive:
    def __init__(self, folder):
        self.path = Path(folder) / "archive" / "sessions.db"
        self.path.parent.mkdir()
        self.url = f"sqlite:///{self.path}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def sql(self, statement):
        with closing(sqlite3.connect(self.path)) as connection, connection:
            return connection.execute(statement).fetchall()

    def holds(self, text):
        """In any of its files, used or not."""
        return any(text.encode() in file.read_bytes() for file in self.path.parent.iterdir())

    def stop(self):
        self._kept = self.path.read_bytes()
        self.path.write_bytes(b"not a database" * 100)

    def start(self):
        self.path.write_bytes(self._kept)


class PostgresArchive:
    """A cluster of the test's own. It runs as the user postgres if the test runs as root."""

    def __init__(self, _):
        self._port = free_port()
        self.url = f"postgresql://postgres:s3cr3t-word@127.0.0.1:{self._port}/postgres"

    def __enter__(self):
        self._folder, self._owner = tempfile.mkdtemp(), {}
        if os.geteuid() == 0:
            account = pwd.getpwnam("postgres")
            self._owner = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
            os.chown(self._folder, account.pw_uid, account.pw_gid)
        found = [shutil.which("initdb"), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
        self._initdb = Path(next(filter(None, found))).resolve()
        command = [self._initdb, "-D", self._folder, "-U", "postgres", "-A", "trust", "--no-sync"]
        subprocess.run(command, check=True, capture_output=True, cwd="/", **self._owner)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def sql(self, statement):
        import psycopg

        with psycopg.connect(self.url) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def holds(self, text):
        return any(text.encode() in data for (data,) in self.sql("select data from perdure_sessions"))

    def start(self):
        command = [
            self._initdb.with_name("postgres"),
            "-D",
            self._folder,
            "-h",
            "127.0.0.1",
            "-p",
            str(self._port),
            "-k",
            "",
        ]
        self._process = subprocess.Popen(
            command, stderr=subprocess.DEVNULL, cwd="/", preexec_fn=die_with_parent, **self._owner
        )

        def answers():
            with suppress(Exception):
                return self.sql("select 1")

        eventually(answers, "PostgreSQL to start")

    def stop(self):
        self._process.send_signal(signal.SIGQUIT)  # unlike SIGKILL, it ends the backends too
        self._process.wait()
