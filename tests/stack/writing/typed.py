"""Never run: type checkers read it."""

from typing import Any, Literal, assert_type

from pydantic import BaseModel

from perdure import AsyncBatch, AsyncRun, Batch, Context, ItemResult, Run


class Order(BaseModel):
    number: int


async def flow(ctx: Context) -> None:
    assert_type(await ctx.step("a", print, 7, returns=Order, replay="safe", kwargs={"end": ""}), Order)
    assert_type(await ctx.step("b", print), Any)
    assert_type(await ctx.call("c", "load", {}, returns=Order | None), Order | None)
    assert_type(await ctx.wait_for("d", 5, returns=Literal["yes", "no"]), Literal["yes", "no"])
    assert_type((await ctx.map("e", "load", [{}], returns=list[Order]))[0].value, list[Order])
    untyped: list[ItemResult] = await ctx.map("f", "load", [{}])
    assert_type(untyped[0].value, Any)


def blocking(run: Run, batch: Batch) -> None:
    assert_type(run.result(5, returns=Order), Order)
    assert_type(run.result(), Any)
    assert_type(next(batch.results(returns=Order)).value, Order)


async def awaited(run: AsyncRun, batch: AsyncBatch) -> None:
    assert_type(await run.result(returns=dict[str, Order]), dict[str, Order])
    assert_type((await anext(batch.results(returns=Order))).value, Order)
