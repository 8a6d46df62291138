from perdure import App, Context, tool
from support import ledger


@tool(replay="safe", docs=["counter"])
def count(ctx: Context):
    ctx.doc("counter")["count"] = ctx.doc("counter").get("count", 0) + 1
    ledger.write("counted")
    ledger.pass_gate()


app = App(tasks=[count])
