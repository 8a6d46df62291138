"""Harnesses that write a document in every way. With KILLING, each worker dies at a stage that none has died at."""

import asyncio
import os

import pydantic_ai
from pydantic import BaseModel

from perdure import App, Context, Document, ToolCall, tool
from perdure.consumers.execution import fault_points
from perdure.harnesses import Harness, PydanticAI, Response
from perdure.testing import fake_model
from support import ledger
from support.harnesses import calling


class Log(BaseModel):
    lines: list[str] = []


LOG = Document("log", Log)
LINES = [
    "top",
    "request",
    "between",
    "first",
    "first again",
    "second",
    "second again",
    "tool",
    "before the wait",
    "end",
]


@tool(replay="safe", docs=[LOG])
def note(ctx: Context):
    ctx.doc(LOG).lines.append("tool")


async def write_twice(lines, word):
    lines.append(word)
    await asyncio.sleep(0.01)  # so that another call would come between
    lines.append(f"{word} again")


class Scribe(Harness):
    async def run(self, turn):
        lines = turn.ctx.doc(LOG).lines
        lines.append("top")

        async def ask():
            lines.append("request")
            return Response("On it.", [ToolCall(name, name, {}) for name in ("first", "second", "note")])

        *own, noting = (await turn.request(ask)).calls
        lines.append("between")
        await asyncio.gather(*(turn.call(call, lambda call=call: write_twice(lines, call.name)) for call in own))
        await turn.call(noting)
        lines.append("before the wait")
        await turn.ctx.wait_for("go")
        lines.append("end")
        return lines


agent = pydantic_ai.Agent(
    fake_model(calling([("write", {"word": "first"}), ("write", {"word": "second"})], [("note", {})]))
)


@agent.tool
async def write(ctx: pydantic_ai.RunContext[Context], word: str) -> None:
    await write_twice(ctx.deps.doc(LOG).lines, word)


@agent.output_validator
def sign(ctx: pydantic_ai.RunContext[Context], output: str) -> str:
    ctx.deps.doc(LOG).lines.append("end")
    return output


def die_once(point, lease, outcome):
    if point in ("acted", "stored") and [lease.step, point] not in [each["at"] for each in ledger.entries("killed")]:
        ledger.write("killed", at=[lease.step, point])
        os.kill(os.getpid(), 9)


if "KILLING" in os.environ:
    fault_points.hook = die_once

options = {"docs": [LOG], "tools": [note], "replay": {"*": "safe"}}
app = App([Scribe("custom", **options), PydanticAI("pydantic", agent, deps=lambda ctx: ctx, **options)])
