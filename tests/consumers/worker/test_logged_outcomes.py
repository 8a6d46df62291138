"""The log says what became of a step, which is not always what its attempt reported."""

from perdure import Context, Retry, Transient, tool
from support import eventually, ledger


def test_a_late_report_is_not_said_to_park(memory, caplog):
    @tool(replay="safe", retry=Retry(1))
    async def ask():
        ledger.write("asked")
        ledger.pass_gate()  # it blocks the loop, so nothing can cancel it
        raise Transient("the bank is away")

    memory.serve(tasks=[ask])
    memory.client.enqueue("ask", session="s")
    eventually(ledger.count)
    memory.admin.erase(session="s")
    ledger.open_gate()
    eventually(lambda: "too late to count: " in caplog.text)
    assert "the bank is away" in caplog.text and "parked" not in caplog.text


def test_a_failure_that_parks_is_not_said_to_fail(memory, caplog):
    @tool(replay="safe")
    async def order(ctx: Context):
        await ctx.call("charge", "charge")
        import missing_from_this_image  # noqa: F401

    memory.serve(tasks=[order, tool(lambda: "paid", name="charge", compensate=lambda: None)])
    memory.reaches(memory.client.enqueue("order"), "parked")
    eventually(lambda: "is parked" in caplog.text)
    assert "is failed" not in caplog.text
