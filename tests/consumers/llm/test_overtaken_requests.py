"""A model step whose run ends between its claim and its first read of the journal."""

import asyncio
import threading

import pytest

from perdure import Agent, Budget, Context, RunFailed, tool
from perdure.consumers.execution.runtime import Histories
from perdure.consumers.worker.revocations import Revocations
from support import eventually


def test_a_retry_whose_budget_a_sibling_spends_is_not_called_corrupt(site, caplog, monkeypatch):
    ended, load = threading.Event(), Histories.load

    async def load_once_ended(histories, lease):
        while not ended.is_set():
            await asyncio.sleep(0.005)
        return await load(histories, lease)

    @tool(replay="safe")
    async def parent(ctx: Context):
        return await asyncio.gather(*(ctx.call(f"child {number}", "a", "hi") for number in range(3)))

    def late_report_of_the_retry():
        """The attempt that the first budget stopped may report late too."""
        children = [each for each in site.client.runs().runs if each.id != run.id]
        child, intent = max(
            ((child, intent) for child in children for intent in site.events(child, "intent")),
            key=lambda pair: pair[1].time,
        )
        return next((entry for entry in site.events(child, "late") if entry.attempt == intent.attempt), None)

    site.model()
    site.serve(agents=[Agent("a", "openai-chat:scripted")], tasks=[parent])
    run = site.client.enqueue("parent", budget=Budget(steps=1))
    with pytest.raises(RunFailed, match="1 of 1 steps"):
        run.result(30)
    monkeypatch.setattr(Histories, "load", load_once_ended)
    # As if the news of the end were still on its way. An attempt that hears it reports nothing.
    monkeypatch.setattr(Revocations, "_interrupt", lambda *_: None)
    run.retry(budget=Budget(steps=2))  # one child's request starts, and the next finds no budget
    try:
        with pytest.raises(RunFailed, match="2 of 2 steps"):
            run.result(30)
    finally:
        ended.set()
    late = eventually(late_report_of_the_retry)
    run.retry(budget=Budget(steps=20))
    assert run.result(30) == ["ok"] * 3
    assert "missing" not in caplog.text + str(late.data) and "parked" not in caplog.text
