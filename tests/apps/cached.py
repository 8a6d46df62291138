"""Agents whose tools are declared with sets, which each process orders in its own way."""

import enum
import os
from typing import Literal

from perdure import Agent, App, Context, tool
from support import wires


class Size(enum.Enum):
    SMALL, LARGE = "small", "large"


@tool(replay="safe")
def tags(of: frozenset[str] = frozenset("abcdef"), size: Size = Size.SMALL, order: Literal["up", "down"] = "up"):
    return {"tags": set("uvwxyz"), "process": os.getpid()}


@tool(replay="safe")
async def wait(ctx: Context):
    return await ctx.wait_for("go")


SPARE = [tool(lambda: None, name=name) for name in ("one", "two", "three", "four")]

app = App(
    agents=[
        Agent(wire, wires.model(wire, url), instructions="Be brief.", tools={tags, wait, *SPARE})
        for wire, url in zip(wires.WIRES, os.environ["WIRE_URLS"].split(), strict=True)
    ]
)
