"""Write the fixtures of today's format: PYTHONPATH=tests python tests/formats/make_fixture.py

A fixture that has been released is never written again.
"""

import gzip
import io
import json
import os
from pathlib import Path

from perdure import Admin
from perdure.state.redis.keys import FORMAT
from support import eventually, ledger, states
from support.site import fresh_site
from support.stores import SqliteArchive, everything


def as_text(value):
    return value.decode("latin-1")


def main(target):
    with fresh_site() as site:
        archive = SqliteArchive(site.folder)
        os.environ["PERDURE_ARCHIVE_URL"] = archive.url
        site.admin = Admin(site.url)
        worker = site.worker("--name", "fixture", app="keepsakes")
        ids = states.make(site, principal="ann")
        site.admin.archive(idle=0)
        for name in ("ask", "refuse", "delayed"):
            site.admin.journal(ids[name])
        awake = site.client.submit("scribe", "awake")
        running = {task: site.client.enqueue(task, {"text": task}).id for task in ("linger", "dawdle")}
        eventually(lambda: ledger.count("linger") == 2 and awake.status() == "done")
        worker.kill()
        site.admin.export(export := site.folder / "export.jsonl", all=True)
        tables = {table: archive.sql(f"select * from {table}") for table in ("perdure_archive", "perdure_sessions")}
        lines = [
            ["runs", ids | running | {"done": awake.id}],
            ["schema", archive.sql("select sql from sqlite_master where type = 'table'")],
        ]
        lines += [["row", table, row] for table, rows in tables.items() for row in rows]
        lines += [["key", key, *content] for key, content in everything(site.raw).items()]
        lines += [["export", line] for line in export.read_text().splitlines()]
    target.write_bytes(gzip.compress("\n".join(json.dumps(line, default=as_text) for line in lines).encode(), mtime=0))


def harness(target):
    """An export of a session whose second run waits."""
    with fresh_site() as site:
        site.worker("--name", "fixture", app="wrapped")
        first, second = (site.client.submit("wrapped", prompt, session="s") for prompt in ("First.", "Second."))
        first.signal("go")
        first.result(30)
        site.reaches(second, "waiting")
        site.admin.export(export := io.BytesIO(), all=True)
    target.write_bytes(gzip.compress(export.getvalue(), mtime=0))


if __name__ == "__main__":
    for name, make in (("format", main), ("harness", harness)):
        if not (fixture := Path(__file__).resolve().with_name(f"{name}-{FORMAT}.jsonl.gz")).exists():
            make(fixture)
