import asyncio

from perdure import App, Limit, tool
from support import ledger


@tool(replay="safe", limit=Limit(concurrency=3))
async def narrow(gate: str | None = None):
    ledger.write("in")
    await ledger.await_gate(gate)
    await asyncio.sleep(0.03)
    ledger.write("out")


@tool(limit=Limit(rate=4, per=0.3))
async def paced():
    pass


app = App(tasks=[narrow, paced])
