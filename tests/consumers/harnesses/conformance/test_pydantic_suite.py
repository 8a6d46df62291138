"""Pydantic AI's own conformance suite for durable engines, through `PydanticAI` and a real Redis."""

import asyncio
import io
import itertools
import json
import os
import queue

import pytest
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from perdure import Admin, App, Client, testing
from perdure.consumers.harnesses.pydantic_ai.units import Durability
from perdure.harnesses import PydanticAI
from support import eventually


class Placeholder(AbstractCapability):
    """The suite puts an engine's capability on each agent. Users' agents have none: `PydanticAI` adds its own."""

    engine_spec = Durability.engine_spec


class Kept(PydanticAI):
    """It reports how the agent ended and then waits, so that the run's record can be recovered from."""

    async def run(self, turn):
        try:
            self.outputs.put(await super().run(turn))
        except Exception as error:
            self.outputs.put(error)
        await turn.ctx.wait_for("again")


class Engine:
    name = "perdure"

    def __init__(self, url):
        self._url, self._namespaces, self._records = url, (f"n{n}" for n in itertools.count()), {}

    def durability(self):
        return Placeholder()

    async def run(self, agent, prompt):
        self._harness = Kept(agent.name[:64], agent)
        self._harness.outputs = queue.Queue()
        return await asyncio.to_thread(self._work, lambda client, _: client.submit(self._harness.name, prompt).id)

    async def recover(self, run, *, after=None):
        """In a new namespace, with a new worker, from an export that is cut after that many units."""
        lines, steps = self._records[run.id]
        dropped = set(steps[after:] if after is not None else ())
        lines = [line for line in lines if line.get("event", {}).get("step") not in dropped]
        for at, line in enumerate(lines):
            if line.get("key", "").startswith("inner:"):
                lines[at] = line | {
                    "fields": {name: memo for name, memo in line["fields"].items() if name not in dropped}
                }
        lines[1] = lines[1] | {"lines": len(lines) - 3}

        def start(client, admin):
            admin.import_(io.BytesIO("\n".join(map(json.dumps, lines)).encode()))
            client.run(run.id).signal("again")
            return run.id

        return await asyncio.to_thread(self._work, start)

    def _work(self, start):
        namespace = next(self._namespaces)
        with Client(self._url, namespace=namespace) as client, Admin(self._url, namespace=namespace) as admin:
            run = client.run(start(client, admin))
            with testing.worker(App([self._harness]), self._url, namespace=namespace):
                output = self._harness.outputs.get(timeout=60)
                eventually(lambda: run.status() in ("waiting", "done"))
            admin.export(file := io.BytesIO(), all=True)
            assert admin.doctor().problems == []
        lines = [json.loads(line) for line in file.getvalue().splitlines()]
        events = [line["event"] for line in lines if line["type"] == "entry" and line["event"].get("step", "1") != "1"]
        units = [event["step"] for event in events if event["type"] == "marker"]
        self._records.setdefault(run.id, (lines, units))
        return EngineRun(
            run.id, output, units, failed=[event["step"] for event in events if event["type"] == "aborted"]
        )


class TestPerdure(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, site):
        os.environ["PYDANTIC_AI_REQUIRE_CONFORMANCE_EXTRAS"] = "1"  # so that no case is skipped
        return Engine(site.url)
