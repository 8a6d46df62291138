import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import jsonpatch
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from perdure import Agent, Conflict, Context, Document, InvalidInput, Retry, RunFailed, ToolError, tool
from perdure.state.common import codec
from perdure.state.model import documents
from perdure.testing import Reply, fake_model
from support import eventually, ledger


@tool(docs=["plan"])
async def add(ctx: Context, item: str, gate: str | None = None, fail: bool = False):
    items = ctx.doc("plan").get("items", [])
    ledger.write("add")
    await ledger.await_gate(gate)
    await asyncio.sleep(0.001)
    ctx.doc("plan")["items"] = [*items, item]
    if fail:
        raise ToolError("no")


def test_parallel_calls_that_share_a_document_run_in_turn_and_lose_no_edit(both):
    calls = [("add", {"item": str(n), "fail": n == 3}) for n in range(12)]
    both.serve(agents=[Agent("a", fake_model([Reply(calls=calls), "ok"]), tools=[add])])
    both.client.submit("a", "plan", session="s").result(30)
    snapshot = both.client.session("s").doc_snapshot("plan")
    assert (sorted(map(int, snapshot.value["items"])), snapshot.revision) == ([n for n in range(12) if n != 3], 11)
    assert ledger.count() == 12


def test_the_edits_of_a_killed_attempt_are_not_stored(site):
    site.start("worker", "apps.sessions:app")
    run = site.client.enqueue("count", session="s")
    os.kill(eventually(ledger.entries)[0]["pid"], signal.SIGKILL)
    eventually(lambda: ledger.count() == 2)
    assert site.client.session("s").doc("counter") == {}
    ledger.open_gate()
    run.result(30)
    assert site.client.session("s").doc("counter") == {"count": 1}


def test_an_app_updates_against_a_revision_and_never_under_a_running_tool(site):
    site.serve(tasks=[add])
    session = site.client.session("s")
    assert session.update_doc("plan", {"items": ["mine"]}, revision=0) == 1
    with pytest.raises(Conflict, match="no longer at revision 0"):
        session.update_doc("plan", {}, revision=0)
    site.client.enqueue("add", {"item": "theirs", "gate": "go"}, session="s")
    eventually(ledger.entries)
    site.raw.config_resetstat()
    with ThreadPoolExecutor() as pool:
        update = pool.submit(session.update_doc, "plan", {"items": []}, revision=1)
        eventually(lambda: "cmdstat_xrevrange" in site.raw.info("commandstats"))
        ledger.open_gate()
        with pytest.raises(Conflict, match="no longer at revision 1"):
            update.result(30)
    assert session.doc("plan") == {"items": ["mine", "theirs"]}


def test_a_late_result_cannot_write_over_a_newer_revision(site):
    @tool(docs=["plan"], timeout=0.2)
    def slow(ctx: Context):
        ledger.pass_gate()
        ctx.doc("plan")["by"] = "the tool"

    site.serve(tasks=[slow])
    run = site.client.enqueue("slow", session="s")
    site.reaches(run, "uncertain")
    site.client.session("s").update_doc("plan", {"by": "the app"}, revision=0)
    ledger.open_gate()
    eventually(lambda: site.events(run, "late"))
    assert (site.client.session("s").doc("plan"), run.status()) == ({"by": "the app"}, "uncertain")


def test_a_watcher_rebuilds_the_document_from_patches(both):
    both.serve(tasks=[add])
    session = both.client.session("s")
    session.update_doc("plan", {"items": ["x" * 50_000]}, revision=0)
    changes = session.watch_doc("plan", timeout=30)
    value = jsonpatch.apply_patch({}, next(changes).patch)
    session.update_doc("other", {"a": 1}, revision=0)
    both.client.enqueue("add", {"item": "b"}, session="s")
    change = next(changes)
    assert (change.revision, change.patch) == (2, [{"op": "add", "path": "/items/1", "value": "b"}])
    assert jsonpatch.apply_patch(value, change.patch) == session.doc("plan")


values = st.recursive(
    st.sampled_from([None, True, 1, 1.0, 0, "a"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["a", "0", "-", "~/", ""]), inner),
    max_leaves=12,
)


@settings(derandomize=True, database=None, deadline=None)
@given(values, values)
def test_every_stored_patch_gives_exactly_the_new_value(old, new):
    edit = documents.edit("d", documents.Stored({"v": old}, 1, 1), {"v": new})
    rebuilt = documents.patched({"v": old}, codec.decode(edit["change"])["patch"])
    assert codec.fingerprint(rebuilt) == codec.fingerprint({"v": new})


class Plan(BaseModel):
    steps: list[str] = []


PLAN = Document("plan", Plan, version=2, migrations={1: lambda old: {"steps": old["items"]}})


@tool(docs=[PLAN], retry=Retry(2, delay=0))
def add_step(ctx: Context):
    ledger.write("add_step")
    ctx.doc("plan").steps.append("new")


def test_a_typed_document_is_migrated_on_read(both):
    both.serve(tasks=[add_step])
    session = both.client.session("s")
    assert session.doc(PLAN) == Plan()
    session.update_doc("plan", {"items": ["old"]}, revision=0)
    assert session.doc(PLAN) == Plan(steps=["old"])
    both.client.enqueue("add_step", session="s").result(30)
    assert session.doc(PLAN) == Plan(steps=["old", "new"])
    with pytest.raises(Conflict, match="Deploy the newer code"):
        session.update_doc(Document("plan"), {}, revision=2)
    with pytest.raises(InvalidInput, match="steps"):
        session.update_doc(PLAN, {"steps": 5}, revision=2)


def test_a_document_that_this_code_cannot_read_parks_its_tool_before_it_acts(both):
    both.serve(tasks=[add_step])
    both.client.session("s").update_doc(Document("plan", version=3, migrations={1: dict, 2: dict}), {}, revision=0)
    assert "stored in version 3" in both.reaches(both.client.enqueue("add_step", session="s"), "parked").waits_for
    assert ledger.count() == 0


def test_an_undeclared_document_is_read_only(memory):
    @tool(replay="safe")
    def peek(ctx: Context, edit: bool):
        return ctx.doc("plan")["items"].append("x") if edit else ctx.doc("plan")

    memory.serve(tasks=[peek])
    memory.client.session("s").update_doc("plan", {"items": []}, revision=0)
    assert memory.client.enqueue("peek", {"edit": False}, session="s").result(30) == {"items": []}
    with pytest.raises(RunFailed, match=r"docs=\['plan'\]"):
        memory.client.enqueue("peek", {"edit": True}, session="s").result(30)


@pytest.mark.parametrize(
    ("value", "fix"), [([], "mapping"), ({"a": "x" * 2_000_000}, "1,024 KiB"), ({"a": print}, "JSON")], ids=range(3)
)
def test_a_bad_value_is_refused(memory, value, fix):
    with pytest.raises(InvalidInput, match=fix):
        memory.client.session("s").update_doc("plan", value, revision=0)
