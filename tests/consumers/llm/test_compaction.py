"""Long histories."""

import json
import random

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from pydantic_ai.models.openai import OpenAIChatModel

from perdure import Agent, Compaction, Conflict, Context, NotFound, Retry, RunFailed, Transient, tool
from perdure.consumers.llm import compaction
from perdure.producers.background import wait
from perdure.state.common import identifiers
from perdure.state.queries import folding
from perdure.testing import Fault, Reply, fake_model
from support import eventually
from support.providers import check_conversation

MODEL = "openai-chat:scripted"
OVERFLOW = Fault.status(
    400, "This model's maximum context length is 1000 tokens.", error_type="context_length_exceeded"
)


@tool(replay="safe")
def read(size: int = 400):
    return "x" * size


def is_summary(request):
    return "Summarise" in json.dumps(request.body["messages"][0])


def working(turns):
    made = iter(range(10**6))

    def script(request):
        if is_summary(request):
            return "THE SUMMARY"
        return Reply(calls=[("read", {}), ("read", {"size": 5})]) if next(made) % (turns + 1) < turns else "done"

    return script


def test_a_long_run_is_summarised_before_the_window_fills_and_the_journal_stays_whole(both):
    model = both.model(working(30))
    both.serve(agents=[Agent("a", MODEL, tools=[read], compaction=Compaction(at_tokens=1000))])
    run = both.client.submit("a", "THE TASK", session="s")
    assert run.result(60) == "done"
    summaries = [request for request in model.requests if is_summary(request)]
    assert len(summaries) == len(both.events(run, "context")) >= 3
    assert "THE SUMMARY" in summaries[1].prompt and "result of read" in summaries[1].prompt
    for request in model.requests:
        check_conversation(request.body)
        assert sum(len(message.get("content") or "") for message in request.body["messages"]) < 4500
    assert [message["content"][-8:] for message in model.requests[-1].body["messages"][:2]] == [" SUMMARY", "THE TASK"]
    assert len(both.client.session("s").messages()) == 1 + 30 * 3 + 1
    assert run.usage().requests == len(model.requests)


def test_a_cold_worker_reads_only_from_the_last_summary_on(site):
    model = site.model(working(12))
    agent = Agent("a", MODEL, tools=[read], compaction=Compaction(at_tokens=1000))
    with site.serve(agents=[agent]):
        run = site.client.submit("a", "first", session="s")
        run.result(60)
    warm, journal = model.requests[-1].body["messages"], site.key("journal", identifiers.opaque("s"))
    head = site.events(run, "context")[-1].data["head"]
    early = [entry for entry, _ in site.raw.xrange(journal, max=f"({head}")]
    site.raw.xdel(journal, *early)
    site.damaged.append(run.id)
    model.script = lambda request: "cold"
    site.serve(agents=[agent])
    assert site.client.submit("a", "second", session="s").result(30) == "cold"
    assert len(early) > 20 and model.requests[-1].body["messages"][: len(warm)] == warm


def test_an_overflow_error_leads_to_a_summary_even_if_that_overflows_too(site):
    inner = working(12)
    model = site.model(
        lambda request: OVERFLOW if len(json.dumps(request.body["messages"])) > limit(request) else inner(request)
    )

    def limit(request):
        return 1200 if is_summary(request) else 4000

    site.serve(agents=[Agent("a", MODEL, tools=[read])])
    assert site.client.submit("a", "go").result(60) == "done"
    assert any("left out" in request.prompt for request in model.requests)
    with pytest.raises(RunFailed, match="maximum context length"):
        site.client.submit("a", "x" * 5000).result(30)


def test_a_cut_at_every_possible_size_keeps_each_call_with_its_result(memory):
    memory.model(working(3))
    memory.serve(agents=[Agent("a", MODEL, tools=[read])])
    runs = [memory.client.submit("a", f"prompt {n}", session="s") for n in range(3)]
    runs[-1].result(30)
    session = identifiers.opaque("s")
    history = wait(folding.fold(memory.client._service.pipelines.home_of(session), session, None))
    everything, shapes = [m for m in history.messages() if m.role != "user"], set()
    for size in range(history.chars + 2):
        parts = [[m for each in part for m in each.messages()] for part in compaction.split(history, runs[-1].id, size)]
        for messages in parts:
            assert [call.id for m in messages for call in m.tool_calls] == [
                m.tool_call_id for m in messages if m.role == "tool"
            ]
        assert [m for m in parts[0] + parts[1] if m.role != "user"] == everything
        assert "prompt 2" in [message.content for message in parts[1]]
        shapes.add(len(parts[1]))
    assert len(shapes) == 7  # none to all four of the last run's turns, and then each earlier run whole


@pytest.mark.slow
def test_1000_turns_take_about_ten_times_the_storage_of_100(site):
    site.raw.config_set("appendfsync", "no")
    left = {}

    def script(request):
        if request.prompt not in left:
            return "A summary."
        left[request.prompt] -= 1
        return Reply(calls=[("read", {})]) if left[request.prompt] else "done"

    site.serve(agents=[Agent("a", fake_model(script), tools=[read], max_turns=1000, compaction=Compaction(2000))])
    sizes = []
    for turns in (100, 1000):
        left[str(turns)] = turns
        site.client.submit("a", str(turns), session=str(turns)).result(140)
        sizes.append(
            sum(site.raw.memory_usage(key, samples=0) for key in site.raw.keys(f"*{identifiers.opaque(str(turns))}"))
        )
    assert 8 < sizes[1] / sizes[0] < 12


MOVES = [
    "say",
    "say",
    "steer",
    "steer",
    "cancel",
    "crash",
    "fork",
    "append",
    "retry",
    "reset",
    "settle",
    "progress",
    "progress",
]


@pytest.mark.slow
def test_any_mix_of_steering_cancelling_crashing_forking_and_compacting_leaves_a_history_that_providers_accept(site):
    dice, sessions = random.Random(4), iter(range(10**6))

    @tool(replay="safe", retry=Retry(1))
    async def act(ctx: Context, how: str):
        if how == "park" and ctx.attempt == 1:
            raise Transient
        if how == "wait":
            await ctx.sleep("nap", 0.03)
        return "x" * 300

    def script(request):
        if is_summary(request):
            return "A summary."
        calls = [("act", {"how": dice.choice(["wait", "wait", "now", "now", "park"])}), ("act", {}), ("read", {})]
        return dice.choice([Fault.status(400), Fault.cut(), *["ok"] * 3, *[Reply(calls=dice.sample(calls, 2))] * 6])

    model = site.model(script)
    agent = Agent("a", MODEL, tools=[act, read], retry=Retry(delay=0), compaction=Compaction(at_tokens=400))
    workers = [site.serve(agents=[agent])]

    def settled():
        site.admin.retry_parked(all=True)
        return not site.client.pending()

    @seed(4)
    @settings(
        max_examples=25, deadline=None, database=None, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
    )
    @given(st.lists(st.tuples(st.sampled_from(MOVES), st.integers(0, 99)), min_size=10, max_size=25))
    def play(moves):
        family = [site.client.session(f"s{next(sessions)}")]
        runs = [site.client.submit("a", "begin", session=family[0].id)]
        for move, number in moves:
            session, run, asked = family[number % len(family)], runs[number % len(runs)], len(model.requests)
            try:
                if move in ("say", "steer"):
                    runs.append(
                        site.client.submit(
                            "a", move, session=session.id, busy="steer" if move == "steer" else "follow_up"
                        )
                    )
                elif move == "crash":
                    workers.pop().close()  # the attempts in flight are cut, and the next worker starts cold
                    workers.append(site.serve(agents=[agent]))
                elif move == "fork":
                    seen = list(session.events(follow=False))
                    family.append(session.fork(at=seen[number % len(seen)].cursor))
                elif move == "append":
                    session.append("A person.", role=("user", "assistant")[number % 2])
                elif move == "settle":
                    eventually(settled)
                elif move == "progress":
                    eventually(lambda asked=asked: len(model.requests) > asked or settled())
                else:
                    {"cancel": run.cancel, "retry": run.retry, "reset": session.reset}[move]()
            except (Conflict, NotFound):
                continue
            assert not site.admin.parked(cause="corrupt") + site.admin.parked(cause="error")
        for session in family:
            runs.append(site.client.submit("a", "last", session=session.id))
        eventually(settled)
        assert all("status_code: 400" in run.info().error for run in runs if run.status() == "failed")

    play()
    for request in model.requests:
        check_conversation(request.body)
    assert sum(map(is_summary, model.requests)) > 10


@pytest.mark.parametrize("empty", [Reply(), Reply(thinking="Only a thought.")])
def test_a_response_with_no_text_leaves_a_history_that_providers_accept(memory, empty):
    model = memory.model(lambda request: empty if request.prompt == "first" else "ok")
    memory.serve(agents=[Agent("a", MODEL, retry=Retry(1))])
    first = memory.client.submit("a", "first", session="s")
    eventually(lambda: first.status() not in ("queued", "running"))
    first.cancel()
    assert memory.client.submit("a", "second", session="s").result(30) == "ok"
    check_conversation(model.requests[-1].body)


def test_by_default_the_models_own_window_sets_when_to_summarise(memory):
    model = memory.model(working(12))
    small = OpenAIChatModel("scripted", profile={"context_window": 1000})
    memory.serve(agents=[Agent("a", small, tools=[read])])
    assert memory.client.submit("a", "go").result(60) == "done"
    assert any(map(is_summary, model.requests))
    sizes = [sum(len(message.get("content") or "") for message in each.body["messages"]) for each in model.requests]
    assert max(sizes) < 4 * 1000
