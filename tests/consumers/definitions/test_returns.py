"""`returns=` reads a stored result as a type."""

import asyncio
import pickle
from dataclasses import dataclass
from datetime import date

import pytest
from pydantic import BaseModel, ConfigDict, Field

from perdure import AsyncClient, Context, File, InvalidInput, InvalidResult, RunFailed, ToolError, tool
from support import ledger


class Order(BaseModel):
    model_config = ConfigDict(strict=True)
    number: int
    due: date


@dataclass
class Chart:
    title: str
    image: File


def load(number: int):
    if number < 0:
        raise ToolError("no such order")
    ledger.write("load")
    return Order(number=number, due=date(2027, 1, 2))


def order(number):
    return Order(number=number, due=date(2027, 1, 2))


def test_every_operation_gives_its_type_at_the_first_entry_and_at_later_ones(both):
    seen = []

    @tool(replay="safe")
    async def flow(ctx: Context):
        seen.append(await ctx.step("step", load, kwargs={"number": 1}, returns=Order))
        called = await ctx.call("call", "load", {"number": 2}, returns=Order | None)
        good, bad = await ctx.map("map", "load", [{"number": 3}, {"number": -1}], returns=Order)
        assert (bad.ok, bad.value) == (False, None)
        return [called, good.value, *await ctx.wait_for("more", returns=list[Order])]

    both.serve(tasks=[flow, load])
    (run := both.client.enqueue("flow")).signal("more", [order(4)])
    assert run.result(40, returns=tuple[Order, ...]) == (order(2), order(3), order(4))
    assert run.result()[0] == {"number": 2, "due": "2027-01-02"}
    assert len(seen) > 1 and all(each == order(1) for each in seen)


def test_batches_and_the_async_client_give_it_too(site):
    site.serve(tasks=[load])
    batch = site.client.submit_many("load", [{"number": 1}], batch="b")
    (item,) = batch.results(timeout=40, returns=Order)

    async def read():
        async with AsyncClient(site.url) as client:
            listed = [each.value async for each in client.batch("b").results(returns=Order)]
            return [*listed, await client.run(item.run_id).result(returns=Order)]

    assert [item.value, *asyncio.run(read())] == [order(1)] * 3


@pytest.mark.parametrize("data", [b"text", b"\x89PNG\xff"])
def test_files_keep_their_bytes(memory, data):
    chart = Chart("May", File(data, "image/png"))
    memory.serve(tasks=[tool(lambda: chart, name="draw")])
    assert memory.client.enqueue("draw").result(40, returns=Chart) == chart


def test_a_result_that_does_not_fit_names_the_place_and_stays_readable(memory):
    memory.serve(tasks=[tool(lambda: {"number": "s3cr3t"}, name="odd")])
    run = memory.client.enqueue("odd")
    with pytest.raises(InvalidResult, match=f"{run.id} does not fit returns=Order: number: .*; due: ") as refused:
        run.result(40, returns=Order)
    assert "s3cr3t" not in str(refused.value)
    assert pickle.loads(pickle.dumps(refused.value)).value == run.result() == {"number": "s3cr3t"}


def test_a_step_whose_result_does_not_fit_is_not_repeated_after_the_fix(site):
    kinds = [int]

    @tool(replay="safe")
    async def flow(ctx: Context):
        return await ctx.step("load", load, 1, returns=kinds[-1])

    site.serve(tasks=[flow])
    run = site.client.enqueue("flow")
    assert "the step 'load' does not fit returns=int" in site.reaches(run, "parked").waits_for
    kinds.append(Order)
    run.retry()
    assert (run.result(40, returns=Order), ledger.count()) == (order(1), 1)


def test_a_workflow_can_pass_over_a_signal_that_does_not_fit(memory):
    @tool(replay="safe")
    async def flow(ctx: Context):
        refused = []
        while True:
            try:
                return [*refused, await ctx.wait_for("count", returns=int)]
            except InvalidResult as error:
                refused.append(error.value)

    memory.serve(tasks=[flow])
    run = memory.client.enqueue("flow")
    for payload in ("many", 7):
        run.signal("count", payload)
    assert run.result(40) == ["many", 7]


class Opaque: ...


class Unfinished(BaseModel):
    part: "Missing"  # noqa: F821


@pytest.mark.parametrize("kind", [Opaque, Unfinished, "Order", [Order], load, order(1), 7])
def test_what_is_no_type_is_refused_before_anything_acts(memory, kind):
    @tool(replay="safe")
    async def flow(ctx: Context):
        await ctx.step("load", load, 1, returns=kind)

    memory.serve(tasks=[flow])
    run = memory.client.enqueue("flow")
    with pytest.raises(InvalidInput, match="Pass a type such as"):
        run.result(returns=kind)
    with pytest.raises(RunFailed, match="Pass a type such as"):
        run.result(40)
    assert ledger.count() == 0


class ReadByAlias(BaseModel):
    cents: int = Field(0, validation_alias="amount")


class WrittenByAlias(BaseModel):
    cents: int = Field(0, serialization_alias="amount")


class Blob(BaseModel):
    data: bytes


@pytest.mark.parametrize(
    ("value", "returns"),
    [
        (ReadByAlias(amount=5), ReadByAlias),
        (b"hello", bytes),
        ([b"\xff\xfe>?"], list[bytes]),
        (Blob(data=b"hi"), Blob),
        ((File(b"text", "text/plain"), b"abcd", order(1)), tuple[File, bytes, Order]),
    ],
)
def test_aliases_and_bytes_come_back_as_they_were(memory, value, returns):
    memory.serve(tasks=[tool(lambda: value, name="t")])
    assert memory.client.enqueue("t").result(40, returns=returns) == value


def test_a_stored_field_is_never_replaced_by_its_default(memory):
    memory.serve(tasks=[tool(lambda: {"all": [WrittenByAlias(cents=5)]}, name="t")])
    with pytest.raises(InvalidResult, match=r"WrittenByAlias\.cents is stored under an alias"):
        memory.client.enqueue("t").result(40, returns=dict[str, list[WrittenByAlias]])


def test_a_misspelt_keyword_parks_before_its_step_can_be_uncertain(memory):
    async def t(ctx: Context):
        await ctx.step("first", load, 1)
        await ctx.step("load", load, kwargs={"numbr": 1})

    memory.serve(tasks=[tool(t, replay="safe")])
    why = memory.reaches(memory.client.enqueue("t"), "parked").waits_for
    assert "kwargs= of the step 'load'" in why and "'numbr'" in why
