"""Graphs whose process dies once at each place that calls `die`."""

import os
import signal
import time

from langchain_core.messages import RemoveMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.func import task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Send, interrupt

from perdure import App
from perdure.consumers.harnesses.langgraph import frames
from perdure.harnesses import LangGraph
from support import eventually, ledger
from support.graphs import EAGER, Notes, chain, pay, wrap

model = ChatOpenAI(model="scripted")


def die(place):
    if not ledger.count(f"died {place}"):
        ledger.write(f"died {place}")
        os.kill(os.getpid(), signal.SIGKILL)


@tool
def search() -> str:
    """Search."""
    ledger.write("search")
    ledger.pass_gate()
    return "found"


@tool
async def book(seat: str) -> str:
    """Book a seat."""
    ledger.write("book")
    await ledger.await_gate()
    return "booked"


def first(state):
    ledger.write("first")
    return {"notes": ["first"]}


def sync_node(state):
    said, paid = "".join(each.text for each in model.stream("sync")), pay.invoke({"to": "sync"})
    die("sync")
    return {"notes": [said, paid]}


async def async_node(state):
    said, paid = await model.ainvoke("async"), await pay.ainvoke({"to": "async"})
    die("async")
    return {"notes": [said.text, paid]}


def agent(state):
    return {"messages": [model.bind_tools([search, book]).invoke(state["messages"])]}


def forgiving():
    """Nothing in it lets an exception out."""
    graph = chain(agent, state=MessagesState).add_conditional_edges("agent", tools_condition)
    graph.add_node("tools", ToolNode([search, book], handle_tool_errors=True), retry_policy=EAGER)
    return graph.add_edge("tools", "agent")


async def ask_about(state):
    """The branches reach the model in one order before the kill, and in the other after it."""
    (name,) = state["notes"]
    ahead = {"b": "a", "c": "b"} if not ledger.count("died branch") else {"a": "b", "b": "c"}
    if name in ahead:
        await ledger.await_gate(f"{ahead[name]}-{os.getpid()}")
    if name == "c":
        die("branch")
    said = await model.ainvoke(name)
    await pay.ainvoke({"to": name})
    ledger.open_gate(f"{name}-{os.getpid()}")
    await ledger.await_gate(f"c-{os.getpid()}")
    return {"notes": [said.text]}


def fan_out():
    graph = StateGraph(Notes).add_node("branch", chain(ask_about, first).compile())
    return graph.add_conditional_edges(START, lambda state: [Send("branch", {"notes": [name]}) for name in "abc"])


def ship(state):
    ledger.write("ship")
    said = model.invoke("ship")
    die("ship")
    return {"notes": [said.text]}


@task
def now():
    return str(time.time())


def restless(state):
    pay.invoke({"to": str(time.time())})
    die("restless")


def steady(state):
    paid = pay.invoke({"to": now().result()})
    die("steady")
    return {"notes": [paid]}


def greet(state):
    return {"messages": [("assistant", "Hello."), ("assistant", "Bye.")]}


def trim(state):
    return {"messages": [RemoveMessage(state["messages"][0].id), RemoveMessage(state["messages"][-1].id)]}


def last(state):
    die("last")


def slow(state):
    ledger.write("slow")
    eventually(lambda: frames.current.get().entry.operations.runtime.draining)
    return {"notes": ["slow"]}


def review(state):
    (call,) = model.bind_tools([pay]).invoke("Go.").tool_calls
    pay.invoke(call)
    return {"notes": [interrupt("Fine?")]}


app = App(
    [
        wrap("cut", chain(first, sync_node, async_node)),
        LangGraph("held", forgiving(), replay={"search": "safe"}),
        LangGraph("reported", forgiving(), replay={"search": "safe"}, on_uncertain="report"),
        wrap("fan", fan_out()),
        wrap("shipper", chain(ship, first, retry_policy=EAGER), replay={"ship": "never"}, on_uncertain="report"),
        wrap("restless", chain(restless)),
        wrap("steady", chain(steady)),
        LangGraph("trimmer", chain(greet, trim, last, state=MessagesState)),
        wrap("slow", chain(slow, first)),
        wrap("drilled", chain(review)),
    ]
)
