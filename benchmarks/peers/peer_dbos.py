"""DBOS: a private PostgreSQL, and one application process.

The client asks the application over HTTP to start each run. DBOSClient would go through a polled queue and poll for
the result, and so measure two polling intervals.
"""

import asyncio
import os
import pwd
import signal
import sys
from importlib.metadata import version
from pathlib import Path

import psycopg
import uvloop
from aiohttp import web
from common import HOST, STEPS, TEXT, free_ports, program
from dbos import DBOS


@DBOS.step()
async def step():
    return TEXT


@DBOS.workflow()
async def chain():
    return sum([len(await step()) for _ in range(STEPS)])


async def start(site):
    database, worker = free_ports(2)
    data, owner = site.folder / "data", {}
    data.mkdir(0o700)
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
        account = pwd.getpwnam("postgres")
        owner = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        site.folder.chmod(0o711)
        os.chown(data, account.pw_uid, account.pw_gid)
    initdb = Path(program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))).resolve()
    site.start("initdb", initdb, "-D", data, "-U", "postgres", "-A", "trust", "-E", "UTF8", **owner).wait(60)
    # Unlike SIGKILL, SIGQUIT has it end its backends and free its shared memory.
    flags = ["-D", data, "-h", HOST, "-p", database, "-k", ""]
    site.start("postgres", initdb.with_name("postgres"), *flags, stop=signal.SIGQUIT, **owner)
    url = f"postgresql://postgres@{HOST}:{database}/postgres"
    async with await site.ready(lambda: psycopg.AsyncConnection.connect(url)) as connection:
        major = connection.info.server_version // 10_000
    site.start("worker", sys.executable, __file__, url, worker)

    def run(_name):
        return site.post(worker, "/")

    await site.ready(lambda: run("first"))
    return f"DBOS {version('dbos')} (Python, PostgreSQL {major})", run


async def serve(url, port):
    async def submit(_request):
        return web.json_response(await chain())

    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "WARNING", "enable_otlp": False})
    DBOS.launch()
    runner = web.ServerRunner(web.Server(submit, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, HOST, port, backlog=1024).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[1], int(sys.argv[2])))
