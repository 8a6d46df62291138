"""Temporal: the development server on a SQLite file, and one Python worker."""

import os
import re
import subprocess
import sys
from datetime import timedelta

from temporalio import activity, workflow

# The workflow sandbox loads this file again for each run.
with workflow.unsafe.imports_passed_through():
    import uvloop
    from common import HOST, STEPS, TEXT, VENV, free_ports, program
    from temporalio.client import Client
    from temporalio.worker import Worker

QUEUE = "bench"


@activity.defn
async def step() -> str:
    return TEXT


@workflow.defn
class Chain:
    @workflow.run
    async def run(self) -> int:
        limit = timedelta(minutes=1)
        return sum([len(await workflow.execute_activity(step, start_to_close_timeout=limit)) for _ in range(STEPS)])


async def start(site):
    (port,) = free_ports(1)
    address, temporal = f"{HOST}:{port}", program("temporal", VENV / "temporal/bin")
    flags = ["--headless", "--ip", HOST, "--port", port, "--db-filename", "temporal.sqlite", "--log-level", "warn"]
    # By default the server looks for new tasks 20 times a second, which would add some 70 ms of waiting to a step.
    flags += ["--dynamic-config-value", "history.transferProcessorMaxPollRPS=1000"]
    settings = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    site.start("temporal", temporal, "server", "start-dev", *flags, env=settings)
    client = await site.ready(lambda: Client.connect(address))
    site.start("worker", sys.executable, __file__, address)

    def run(name):
        return client.execute_workflow(Chain.run, id=name, task_queue=QUEUE)

    server = re.search(r"Server ([\d.]+)", subprocess.check_output([temporal, "--version"], text=True))[1]
    return f"Temporal {server} (Python SDK, dev server on SQLite)", run


async def serve(address):
    await Worker(await Client.connect(address), task_queue=QUEUE, workflows=[Chain], activities=[step]).run()


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[1]))
