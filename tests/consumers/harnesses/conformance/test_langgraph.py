"""An unmodified LangGraph graph as a harness: its turns, questions, approvals, errors and models."""

import asyncio
import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import ToolMessage
from langchain_core.tools import ToolException, tool
from langchain_openai import ChatOpenAI
from langgraph.func import task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

import perdure
from perdure import Budget, Context, File, InvalidInput, Limit, Retry, RunFailed
from perdure.harnesses import LangGraph
from perdure.testing import Fault, Reply
from support import eventually, ledger
from support.graphs import EAGER, Notes, chain, pay, payees, wrap
from support.harnesses import calling
from support.site import TESTS

QUICK = Retry(delay=0.01)


class Plan(BaseModel):
    city: str


def chat(name="scripted", **options):
    return ChatOpenAI(model=name, **options)


def questions(site, count):
    listed = eventually(lambda: len(found := site.client.questions()) == count and found)
    return {each.question: each for each in listed}


def answer(site, run, question, value):
    """Once the run has given its worker back."""
    (asked,) = eventually(lambda: [each for each in site.client.questions() if question in each.question])
    eventually(lambda: run.info().steps[0].status == "waiting")
    site.client.answer(asked.id, value)


def test_its_state_follows_the_turns_forks_and_resets_of_a_session(site):
    model = site.model(calling([("pay", {"to": "ann"})]))
    graph = create_agent(chat(), [pay], system_prompt="Be brief.")
    site.serve(agents=[LangGraph("g", graph, prices={"scripted": (1e6, 0)})])

    def sent(prompt, session):
        run = site.client.submit("g", prompt, session=session)
        assert json.loads(run.result(30)) == ['{"paid": "ann"}']
        usage = run.info().usage
        assert (usage.requests, usage.input_tokens, usage.cost) == (2, 20, 20)
        return [each["content"] for each in model.requests[-1].body["messages"] if each["content"][0].isupper()]

    session = site.client.session("s")
    assert sent("One.", "s") == ["Be brief.", "One.", "Turn 0."]
    assert [(each.role, each.content) for each in session.messages()][:3] == [
        ("user", "One."),
        ("assistant", "Turn 0."),
        ("tool", '{"paid": "ann"}'),
    ]
    fork = session.fork()
    session.append("Aside.")
    assert sent("Two.", "s") == ["Be brief.", "One.", "Turn 0.", "Aside.", "Two.", "Turn 0."]
    assert sent("Forked.", fork.id) == ["Be brief.", "One.", "Turn 0.", "Forked.", "Turn 0."]
    session.reset()
    assert sent("Anew.", "s") == ["Be brief.", "Anew.", "Turn 0."]


def test_its_text_is_live_and_its_files_structured_output_and_context_arrive(site):
    calls = [("whoami", {}), ("Plan", {"city": "Sneek"})]
    model = site.model(lambda request: Reply("Let me see.", [calls[request.turn]], delay=0.3))

    @tool
    def whoami(runtime: ToolRuntime[Context]) -> str:
        """Who am I?"""
        options = runtime.config["configurable"]
        return f"{runtime.context.idempotency_key} {options['user']} {options['thread_id']}"

    graph = create_agent(chat(), [whoami], response_format=ToolStrategy(Plan))
    options = {"context": lambda ctx: ctx, "config": lambda ctx: {"configurable": {"user": ctx.principal}}}
    site.serve(agents=[LangGraph("g", graph, **options)])
    run = site.client.submit("g", ["Where?", File(b"png", "image/png")], session="s", principal="ann")
    assert "".join(each.text for each in run.events() if each.type == "text").startswith("Let me")
    assert (run.result(30), model.requests[-1].results) == ({"city": "Sneek"}, (f"{run.id}:1.r1c1 ann s",))
    assert "data:image/png;base64,cG5n" in json.dumps(model.requests[0].body)


def test_questions_in_parallel_subgraphs_are_open_at_once_and_each_branch_goes_on_by_itself(site):
    def review(state):
        (name,) = state["notes"]
        ledger.write(f"review {name}")
        pay.invoke({"to": name})
        first = interrupt({"question": f"Ship {name}?", "choices": ["yes", "no"]})
        return {"notes": [first, interrupt(f"Where to, {name}?", response_schema=Plan).city]}

    def slow(state):
        ledger.write("slow")
        ledger.pass_gate()

    graph = StateGraph(Notes).add_node("inner", chain(review, retry_policy=EAGER).compile()).add_node(slow)
    graph.add_conditional_edges(START, lambda state: ["slow", *(Send("inner", {"notes": [name]}) for name in "ab")])
    site.serve(agents=[wrap("g", graph)])
    run = site.client.submit("g", "Go.")
    asked = questions(site, 2)["Ship a?"]
    assert (asked.name, asked.choices) == ("review", ["yes", "no"])
    time.sleep(0.3)  # longer than a harness that only waits would stay
    assert run.info().steps[0].status == "running"
    ledger.open_gate()
    answer(site, run, "Ship b?", "no")
    answer(site, run, "Where to, b?", "nowhere")
    eventually(lambda: any(each.problem for each in site.client.questions()))
    answer(site, run, "Where to, b?", {"city": "Bern"})
    answer(site, run, "Ship a?", "yes")
    answer(site, run, "Where to, a?", {"city": "Aalen"})
    assert run.result(30) == ["a", "yes", "Aalen", "b", "no", "Bern"]
    assert (sorted(payees()), ledger.count("slow"), ledger.count("review a")) == (["a", "b"], 1, 3)


def test_parallel_tools_each_get_their_own_answer_and_so_does_an_agent_inside_a_tool(site):
    outer = calling([("ask", {"about": "tea"}), ("ask", {"about": "milk"}), ("delegate", {})])
    inner = calling([("pay", {"to": "ann"})])
    model = site.model(lambda request: (inner if request.prompt == "Pay." else outer)(request))
    helper = create_agent(chat(), [pay], middleware=[HumanInTheLoopMiddleware({"pay": True})])

    @tool
    async def ask(about: str) -> str:
        """Ask."""
        return f"{about}: {interrupt(f'Any {about}?')}"

    @tool
    def delegate() -> str:
        """Delegate."""
        return helper.invoke({"messages": "Pay."})["messages"][-2].text

    site.serve(agents=[LangGraph("g", create_agent(chat(), [ask, delegate]))])
    run = site.client.submit("g", "Go.", session="s")
    questions(site, 3)
    answer(site, run, "Any milk?", "no")
    answer(site, run, "action_requests", {"decisions": [{"type": "approve"}]})
    answer(site, run, "Any tea?", "green")
    results = ["tea: green", "milk: no", '{"paid": "ann"}']
    assert (json.loads(run.result(30)), payees(), len(model.requests)) == (results, ["ann"], 4)
    assert [each.content for each in site.client.session("s").messages() if each.role == "tool"] == results


def test_approvals_and_perdures_tools_wait_with_no_worker_though_more_wait_than_there_are_threads(site):
    names = [str(number) for number in range(40)]
    site.model(calling([("pay", {"to": name}) for name in names], [("nap", {})]))

    @perdure.tool(replay="safe")
    async def nap(ctx: Context):
        return await ctx.wait_for("wake")

    build = lambda tools: create_agent(chat(), [pay, *tools])  # noqa: E731
    site.serve(agents=[LangGraph("g", build, tools=[nap], approve=["pay"])], concurrency=1)
    run = site.client.submit("g", "Go.")
    asked = eventually(lambda: len(found := site.client.approvals()) == len(names) and found)
    site.reaches(run, "waiting")
    for each in asked:
        (site.client.deny if each.arguments == {"to": "0"} else site.client.approve)(each.id, by="ann")
    run.signal("wake", "rested")
    denied, *_, rested = json.loads(run.result(60))
    assert ("denied by ann" in denied, rested, sorted(payees())) == (True, "rested", sorted(names[1:]))


def test_a_node_and_a_tool_that_a_node_calls_can_need_approval(site):
    def send(state):
        try:
            return {"notes": [pay.invoke({"to": "ann"}), pay.invoke({"to": "bob"})]}
        except ToolException as error:
            return {"notes": [str(error)]}

    site.serve(agents=[wrap("g", chain(send), approve=["send", "pay"])])
    run = site.client.submit("g", "Go.")
    client = site.client
    decisions = (client.approve, {"notes": []}), (client.approve, {"to": "ann"}), (client.deny, {"to": "bob"})
    for decide, arguments in decisions:
        (asked,) = eventually(client.approvals)
        assert asked.arguments == arguments
        site.reaches(run, "waiting")
        decide(asked.id, by="cy")
    assert ("denied by cy" in run.result(30)[0], payees()) == (True, ["ann"])


def test_retries_of_a_node_and_of_the_run_repeat_only_what_failed(site):
    model = site.model()

    @tool
    def look() -> str:
        """Look."""
        ledger.write("look")
        return {True: "seen"}[ledger.is_open()]

    def first(state):
        ledger.write("first")

    def work(state):
        return {"notes": [chat().invoke("Hi.").text, pay.invoke({"to": "ann"}), look.invoke({})]}

    policy = EAGER._replace(retry_on=KeyError)
    site.serve(agents=[wrap("g", chain(first, work, retry_policy=policy), replay={"look": "safe"})])
    run = site.client.submit("g", "Go.")
    with pytest.raises(RunFailed, match="KeyError"):
        run.result(30)
    ledger.open_gate()
    run.retry()
    assert run.result(30) == ["ok", {"paid": "ann"}, "seen"]
    assert (ledger.order(), len(model.requests)) == (["first", "pay", *["look"] * 4], 1)


def test_bad_arguments_are_told_to_the_model_and_an_exception_from_a_never_tool_is_uncertain(site):
    model = site.model(calling([("pay", {"too": "ann"})], [("refuse", {})], [("crash", {})]))

    @tool
    def refuse() -> str:
        """Refuse."""
        raise ToolException("Sold out.")

    @tool
    def crash() -> str:
        """Crash."""
        ledger.write("crash")
        raise OSError("Gone.")

    refuse.handle_tool_error = True
    site.serve(agents=[LangGraph("g", create_agent(chat(), [pay, refuse, crash]))])
    site.reaches(site.client.submit("g", "Go."), "uncertain")
    invalid, refused = model.requests[-1].results
    assert ("to: Field required" in invalid, refused, ledger.order()) == (True, "Sold out.", ["crash"])


def test_no_retry_policy_repeats_a_never_tool_that_failed(site):
    @tool
    def refuse() -> str:
        """Refuse."""
        ledger.write("refuse")
        raise ToolException("Sold out.")

    @tool
    def order() -> str:
        """Order."""
        ledger.write("order")
        return refuse.invoke({})

    def direct(state):
        refuse.invoke({})

    def nested(state):
        order.invoke({})

    site.serve(agents=[wrap(node.__name__, chain(node, retry_policy=EAGER)) for node in (direct, nested)])
    run = site.client.submit("direct", "Go.")
    assert ("Sold out." in site.reaches(run, "failed").error, ledger.order()) == (True, ["refuse"])
    run.retry()
    eventually(lambda: ledger.count() == 2)
    site.reaches(run, "failed")
    site.reaches(site.client.submit("nested", "Go."), "uncertain")
    assert ledger.order() == ["refuse", "refuse", "order", "refuse"]


def test_a_handoff_to_the_parent_graph_and_the_memory_of_a_subgraph_outlast_a_wait(site):
    site.model(calling([("transfer", {})]))

    @tool
    def transfer(runtime: ToolRuntime) -> Command:
        """Hand over."""
        ledger.write("transfer")
        messages = [*runtime.state["messages"], ToolMessage("Done.", tool_call_id=runtime.tool_call_id)]
        return Command(goto="desk", graph=Command.PARENT, update={"messages": messages})

    def count(state):
        return {"notes": ["once more"]}

    counter = chain(count).compile(checkpointer=True)

    def desk(state):
        visits = len(counter.invoke({"notes": []})["notes"])
        return {"messages": [("assistant", f"{visits} {interrupt('Name?')}")]}

    def close(state):
        interrupt("Close?")

    graph = StateGraph(MessagesState).add_node("front", create_agent(chat(), [transfer])).add_node(desk)
    site.serve(agents=[LangGraph("g", graph.add_node(close).add_edge(START, "front").add_edge("desk", "close"))])
    for visit in (1, 2):
        run = site.client.submit("g", "Go.", session="s")
        answer(site, run, "Name?", "ann")
        answer(site, run, "Close?", "yes")
        assert (run.result(30), ledger.count("transfer")) == (f"{visit} ann", visit)


def test_graphs_and_tasks_that_a_node_runs_at_once_keep_their_own_results(site):
    model = site.model(lambda request: json.dumps({"city": request.prompt}))

    async def plan(state):
        planner = chat("other").with_structured_output(Plan)
        return {"notes": [(await planner.ainvoke(state["notes"][0], model="scripted")).city + "!"]}

    @task
    async def stamp():
        ledger.write("stamp")

    async def both(state):
        inner = chain(plan).compile()
        runs = (inner.ainvoke({"notes": [city]}, {"configurable": {"thread_id": city}}) for city in ("Bern", "Rome"))
        *plans, _ = await asyncio.gather(*runs, stamp())
        return {"notes": [*(each["notes"][-1] for each in plans), interrupt("One?"), interrupt("Two?")]}

    site.serve(agents=[wrap("g", chain(both))])
    run = site.client.submit("g", "Go.")
    answer(site, run, "One?", 1)
    answer(site, run, "Two?", None)
    assert (run.result(30), ledger.count("stamp"), len(model.requests)) == (["Bern!", "Rome!", 1, None], 1, 2)


def test_odd_text_and_numbers_from_a_model_are_kept(site):
    text = "a\0b \ud800 {x}"
    site.model(calling([("echo", {"text": text, "number": 2**63})]))

    @tool
    def echo(text: str, number: int) -> str:
        """Echo."""
        return f"{text} {number}"

    site.serve(agents=[LangGraph("g", create_agent(chat(), [echo]))])
    for _ in range(2):
        assert json.loads(site.client.submit("g", "Go.", session="s").result(30))[0].endswith(f"{{x}} {2**63}")


def test_a_failure_that_an_error_handler_took_up_stands(site):
    def fragile(state):
        ledger.write("fragile")
        raise ValueError("Broken.")

    def mend(state):
        return {"notes": [interrupt("What now?")]}

    site.serve(agents=[wrap("g", chain(fragile, error_handler=mend, retry_policy=EAGER))])
    run = site.client.submit("g", "Go.")
    answer(site, run, "What now?", "glue")
    assert (run.result(30), ledger.count("fragile")) == (["glue"], EAGER.max_attempts)


@pytest.mark.parametrize("responses", [False, True], ids=["chat completions", "responses"])
def test_responses_are_judged_and_only_perdure_retries_them(site, responses):
    cut = Reply("Half", [("pay", {"to": "an"})], stop="max_tokens")
    model = site.model([cut, Reply("A long answ", stop="max_tokens")])
    model.inject(Fault.truncate(), Fault.status(503), Fault.cut(), Fault.status(429))
    site.serve(agents=[LangGraph("g", create_agent(chat(use_responses_api=responses), [pay]), retry=QUICK)])
    run = site.client.submit("g", "Go.")
    assert (run.result(30), run.info().incomplete, payees()) == ("A long answ", "cut", [])
    assert "It was not run" in model.requests[-1].results[0]
    assert run.info().usage.requests == len(model.requests) == 6


def test_a_request_waits_out_its_backoff_inside_a_never_node_and_with_the_time_in_its_prompt(site):
    model = site.model()

    async def tell(state):
        ledger.write("tell")
        return {"notes": [(await chat().ainvoke(f"It is {time.time()}.")).text]}

    retry = Retry(delay=0.6)
    site.serve(
        agents=[
            wrap("safe", chain(tell), retry=retry),
            wrap("never", chain(tell), retry=retry, replay={"tell": "never"}),
        ]
    )
    for name, passes in (("never", 1), ("safe", 3)):
        model.inject(Fault.status(503))
        run = site.client.submit(name, "Go.")
        assert (run.result(30), ledger.count("tell")) == (["ok"], passes)
        assert [each.step for each in site.events(run, "intent") if ".r" in each.step] == ["1.r1"] * 2


def test_its_own_fallback_takes_over_and_a_refused_key_fails_it_until_a_retry(site):
    model = site.model(lambda request: "ok" if request.body["model"] == "up" or ledger.is_open() else Fault.status(401))

    def careful(state):
        return {"notes": [chat("down").with_fallbacks([chat("up")]).invoke("Hi.").text, interrupt("Sure?")]}

    def careless(state):
        return {"notes": [chat("down").invoke("Hi.").text]}

    site.serve(agents=[wrap("g", chain(careful, careless))])
    run = site.client.submit("g", "Go.")
    answer(site, run, "Sure?", "yes")
    assert "401" in site.reaches(run, "failed").error
    ledger.open_gate()
    run.retry()
    assert run.result(30) == ["ok", "yes", "ok"]
    assert [request.body["model"] for request in model.requests] == ["down", "up", "down", "down"]


def test_budgets_rates_and_max_turns_hold(site):
    model = site.model(lambda request: Reply(calls=[("pay", {"to": request.prompt})]))
    graph = create_agent(chat(), [pay])
    limited = LangGraph("limited", create_agent(chat("scarce"), [pay]))
    agents = [LangGraph("turns", graph, max_turns=2), LangGraph("budget", graph, budget=Budget(tokens=20)), limited]
    site.serve(agents=agents, model_limits={"scarce": Limit(rate=1, per=3600)})
    for name, said in (("turns", "max_turns"), ("budget", "budget")):
        with pytest.raises(RunFailed, match=said):
            site.client.submit(name, name).result(30)
    assert "the model scarce" in site.reaches(site.client.submit("limited", "limited"), "waiting").waits_for
    assert [request.prompt for request in model.requests] == ["turns", "turns", "budget", "budget", "limited"]


def test_the_graph_still_runs_by_itself_and_a_sync_node_may_have_a_loop_of_its_own(site):
    model = FakeListChatModel(responses=["one", "two"])

    def talk(state):
        return {"notes": [asyncio.run(model.ainvoke("Hi.")).text, asyncio.run(pay.ainvoke({"to": "ann"}))]}

    site.serve(agents=[wrap("g", graph := chain(talk).compile())])
    run = site.client.submit("g", "Go.")
    assert (run.result(30), run.info().usage.requests) == (["one", {"paid": "ann"}], 1)
    assert graph.invoke({"notes": []}) == {"notes": ["two", {"paid": "ann"}]}


def test_calls_on_a_nodes_own_threads_are_steps_and_a_pool_keeps_nothing_of_the_node(site):
    def pooled(state):
        return {"notes": list(pool.map(lambda to: pay.invoke({"to": to})["paid"], "ab"))}

    def threaded(state):
        thread = threading.Thread(target=pay.invoke, args=[{"to": "c"}], daemon=True)
        thread.start()
        thread.join()
        ledger.write("joined")

    async def handed(state):
        await asyncio.get_running_loop().run_in_executor(None, pay.invoke, {"to": "d"})

    with ThreadPoolExecutor(1) as pool:
        site.serve(agents=[wrap("g", chain(pooled, threaded, handed), approve=["pay"])])
        run = site.client.submit("g", "Go.")
        for paid, to in enumerate("abcd"):
            (asked,) = eventually(site.client.approvals)
            site.reaches(run, "waiting")
            assert (asked.arguments, len(payees())) == ({"to": to}, paid)
            site.client.approve(asked.id)
        assert (run.result(30), ledger.count("joined")) == (["a", "b"], 1)
        pool.submit(pay.invoke, {"to": "e"}).result()
    assert payees() == list("abcde")


def test_a_thread_that_outlives_its_node_is_refused_unless_it_is_a_daemon(site):
    ended, outcomes = threading.Event(), {}

    def late(to):
        ended.wait(30)
        try:
            outcomes[to] = pay.invoke({"to": to})
        except InvalidInput as error:
            outcomes[to] = str(error)

    def leave(state):
        for to in ("daemon", "plain"):
            threading.Thread(target=late, args=[to], daemon=to == "daemon").start()

    site.serve(agents=[wrap("g", chain(leave))])
    site.client.submit("g", "Go.").result(30)
    ended.set()
    eventually(lambda: len(outcomes) == 2)
    assert ("Wait for the thread" in outcomes["plain"], payees()) == (True, ["daemon"])


def test_an_answer_does_not_count_for_a_question_that_has_changed(site):
    drafts = ["one"]

    def publish(state):
        return {"notes": [drafts[-1], interrupt(f"Publish {drafts[-1]}?"), interrupt("Sure?")]}

    site.serve(agents=[wrap("g", chain(publish))])
    run = site.client.submit("g", "Go.")
    answer(site, run, "Publish one?", "yes")
    assert questions(site, 1)["Sure?"].problem is None
    drafts.append("two")
    answer(site, run, "Sure?", "quite")
    assert "asked something else" in questions(site, 1)["Publish two?"].problem
    answer(site, run, "Publish two?", "no")
    answer(site, run, "Sure?", "very")
    assert run.result(30) == ["two", "no", "very"]


def test_edits_before_a_question_are_stored_once_and_a_node_cannot_ask_beside_another(site):
    def edit(state, runtime):
        for each in "xy":
            runtime.context.doc("d").setdefault("list", []).append(each)
            interrupt(f"After {each}?")

    async def slow(state):
        await asyncio.Event().wait()

    options = {"docs": ["d"], "context": lambda ctx: ctx}
    parallel = chain(edit).add_node(slow).add_edge(START, "slow")
    site.serve(agents=[wrap("alone", chain(edit), **options), wrap("beside", parallel, **options)])
    run = site.client.submit("alone", "Go.", session="s")
    for each in "xy":
        answer(site, run, f"After {each}?", "yes")
    assert (run.result(30), site.client.session("s").doc("d")) == ([], {"list": ["x", "y"]})
    assert "Ask in a tool" in site.reaches(site.client.submit("beside", "Go."), "failed").error


@pytest.mark.parametrize("replay", ["safe", "never"])
def test_the_approval_of_a_node_shows_its_input_and_counts_for_no_other(site, replay):
    middles = ["a"]

    @task
    def send(text):
        ledger.write("send")
        return text[5000]

    def write(state):
        return {"notes": [send("<" * 5000 + middles[-1] + ">" * 5000).result()]}

    site.serve(agents=[wrap("g", chain(write), approve=["send"], replay={"send": replay})])
    run = site.client.submit("g", "Go.")
    for _ in range(2):
        (asked,) = eventually(site.client.approvals)
        site.reaches(run, "waiting")
        assert re.search("<<< .* left out] >>>", shown := asked.arguments["input"])
        assert (len(shown) < 4100, ledger.count("send")) == (True, 0)
        middles.append("b")
        site.client.approve(asked.id)
    assert (run.result(30), ledger.count("send")) == (["b"], 1)


def test_an_answer_that_the_middleware_cannot_read_is_asked_for_again(site):
    site.model(calling([("pay", {"to": "ann"})]))
    graph = create_agent(chat(), [pay], middleware=[HumanInTheLoopMiddleware({"pay": True})])
    site.serve(agents=[LangGraph("g", graph)])
    run = site.client.submit("g", "Go.")
    for wrong in ("yes", {"decisions": []}, {"decisions": [{"type": "edit"}]}):
        answer(site, run, "action_requests", wrong)
        (asked,) = questions(site, 1).values()
        assert ('{"decisions":' in asked.problem, payees()) == (True, [])
    answer(site, run, "action_requests", {"decisions": [{"type": "approve"}]})
    run.result(30)
    assert payees() == ["ann"]


def test_a_safe_tool_that_asks_again_for_other_arguments_says_why(site):
    drafts = ["one"]

    @tool
    def review(draft: str) -> str:
        """Review."""
        return interrupt("Good?")

    def write(state):
        return {"notes": [review.invoke({"draft": drafts[-1]})]}

    site.serve(agents=[wrap("g", chain(write), replay={"review": "safe"})])
    run = site.client.submit("g", "Go.")
    assert questions(site, 1)["Good?"].problem is None
    drafts.append("two")
    answer(site, run, "Good?", "yes")
    assert "was not used" in questions(site, 1)["Good?"].problem
    answer(site, run, "Good?", "no")
    assert run.result(30) == ["no"]


def test_code_that_cannot_be_made_durable_fails_the_run_and_names_its_fix(site):
    async def blocking(state):
        pay.invoke({"to": "ann"})

    async def pooling(state):
        with ThreadPoolExecutor() as pool:
            pool.submit(pay.invoke, {"to": "ann"}).result()

    def opaque(state):
        return {"notes": [object()]}

    site.serve(agents=[wrap(node.__name__, chain(node)) for node in (blocking, pooling, opaque)])
    for name, said in (("blocking", "without await"), ("pooling", "without await"), ("opaque", "cannot be stored")):
        assert said in site.reaches(site.client.submit(name, "Go."), "failed").error
    assert payees() == []


def test_a_bad_declaration_names_its_fix():
    def node(state):
        pass

    talking = chain(node, state=MessagesState)
    for graph, options, said in (
        ("graph", {}, "pass a StateGraph"),
        (StateGraph(Notes), {}, "does not compile"),
        (chain(node), {}, "input=lambda turn"),
        (talking, {"output": "notes"}, "pass a function"),
        (talking, {"config": 7}, "pass a mapping"),
        (talking, {"tools": [perdure.tool(lambda: 1, name="one")]}, "builds it from them"),
        (talking.compile(interrupt_before=["node"]), {}, r"use interrupt\(\)"),
    ):
        with pytest.raises(InvalidInput, match=said):
            LangGraph("g", graph, **options)


def test_the_examples_in_the_docs_answer(site):
    site.model()
    page, scope = (Path(TESTS).parent / "docs/reference/langgraph.md").read_text(), {}
    for source in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(source, scope)
    site.serve(agents=[scope[name] for name in ("research", "editor", "support")])
    run = site.client.submit("editor", "Tea")
    answer(site, run, "Publish", "yes")
    assert [run.result(30), *(site.client.submit(name, "Hi.").result(30) for name in ("research", "support"))] == [
        "ok"
    ] * 3
