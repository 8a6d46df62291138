"""Whatever is stored, the next request is one that a strict provider accepts, and it extends the one before it."""

import asyncio
import os
from contextlib import ExitStack

import pytest
from histories import Histories
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models.fallback import FallbackModel

from perdure import Agent
from perdure.consumers.llm import compaction, conversation, models
from perdure.consumers.llm.repair.messages import Repair
from perdure.state.model.exchanges import Exchange
from perdure.state.model.history import History
from support.wires import WIRES, HttpError, WireServer
from support.wires.prefixes import prompt_of
from support.wires.strict import strict

SEEDS = range(int(os.environ.get("HISTORIES", 40)))
THINKING = {"anthropic_thinking": {"type": "enabled", "budget_tokens": 1024}}
TARGETS = {wire: (wire, None, {}) for wire in WIRES} | {
    "mistral-behind-chat": ("openai-chat", "mistral-small", {}),
    "anthropic-thinking": ("anthropic", "claude-haiku-4-5", THINKING),
}


def look(a: int = 0) -> str:
    return "seen"


class Target:
    def __init__(self, stack, wire, name=None, settings=None, *, behind=None):
        self.wire, self.reasoning_of = wire, {}
        self.server = stack.enter_context(WireServer(wire, validator=strict(wire, self.reasoning_of)))
        model = FallbackModel(behind, self.server.model(name)) if behind else self.server.model(name)
        self._agent = Agent("a", model, tools=[look], model_settings=settings)
        self._model = models.AgentModel(self._agent, model, {})

    async def ask(self, history, tools=("look",)):
        """Returns the request that the server has accepted."""
        model, parameters = self._model, models.parameters(self._agent, tools)
        request = conversation.Conversation.of_run(history, history.current, model.rules, tools).messages("Be brief.")
        async with model_request_stream(
            model.model, request, model_settings=model.cached_settings, model_request_parameters=parameters
        ) as stream:
            async for _ in stream:
                pass
        return self.server.requests[-1]

    def generate(self, seed):
        made = Histories(seed, self.wire, self.reasoning_of)
        earlier = [made.exchange() for _ in range(made.random.randrange(4))]
        turns = [made.turn() for _ in range(made.random.randrange(3))]
        return made, history_of([*earlier, Exchange("run_now", [made.prompt()], turns)])


def history_of(exchanges, summary=None):
    """As a worker that has not seen the session finds it."""
    history = History()
    history.started = {each.run: Exchange.from_plain(each.to_plain()) for each in exchanges}
    history.summary, history.current = summary, "run_now"
    return history


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def prompt(request):
    """Calls from before a model's first thinking get an empty field for it, until the next prompt."""
    return [piece.replace(', "reasoning_content": ""', "") for piece in prompt_of(request)]


async def failures_of(check, seeds=SEEDS):
    failures = {}
    for seed in seeds:
        try:
            await check(seed)
        except Exception as error:
            failures[seed] = f"{type(error).__name__}: {error}"
    return failures


@pytest.mark.parametrize("name", TARGETS)
def test_any_history_is_accepted_and_so_is_its_compacted_form(stack, name):
    target = Target(stack, *TARGETS[name])

    async def check(seed):
        made, history = target.generate(seed)
        await target.ask(history, ("look",) if seed % 5 else ())
        _, kept = compaction.split(history, "run_now", made.random.choice([0, 100, 10_000]))
        await target.ask(history_of(kept, made.random.choice(["A summary.", "\ud83d"])))

    assert asyncio.run(failures_of(check)) == {}


@pytest.mark.parametrize("name", TARGETS)
def test_a_request_extends_the_last_one_whether_the_worker_is_warm_or_cold(stack, name):
    target = Target(stack, *TARGETS[name])

    async def check(seed):
        made, history = target.generate(seed)
        run = history.started["run_now"]
        if run.turns and not run.turns[-1].calls():
            run.turns[-1].joined.append("And then?")  # a run makes no request after its answer
        before = prompt(await target.ask(history))
        run.turns.append(turn := made.turn())
        turn.joined += ["And now?"] * (not turn.calls())
        warm, cold = await target.ask(history), await target.ask(history_of(history.exchanges()))
        assert warm.raw == cold.raw
        # A server tool's call is taken back once it is clear that its result will never come.
        if "server_tool_use" not in "".join(before):
            assert prompt(warm)[: len(before)] == before

    assert asyncio.run(failures_of(check, SEEDS[::2])) == {}


@pytest.mark.parametrize("wire", WIRES)
def test_each_model_of_a_fallback_model_is_sent_what_it_accepts(stack, wire):
    down = stack.enter_context(WireServer("openai-chat", [HttpError(503)], strict("openai-chat")))
    target = Target(stack, wire, behind=down.model())
    assert asyncio.run(failures_of(lambda seed: target.ask(target.generate(seed)[1]), SEEDS[::3])) == {}
    assert down.problems == [] and len(down.requests) == len(SEEDS[::3])


@pytest.mark.parametrize("wire", WIRES)
def test_without_the_repair_the_same_histories_are_refused(stack, wire, monkeypatch):
    monkeypatch.setattr(Repair, "of", lambda self, messages, **_: list(messages))
    target = Target(stack, wire)
    asyncio.run(failures_of(lambda seed: target.ask(target.generate(seed)[1])))
    assert len(target.server.problems) >= len(SEEDS) // 4 and len(set(target.server.problems)) >= 3
