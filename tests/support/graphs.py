"""Small LangGraph graphs."""

import operator
from typing import Annotated, TypedDict

from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy

from perdure.harnesses import LangGraph
from support import ledger

EAGER = RetryPolicy(initial_interval=0.01, jitter=False, retry_on=Exception)


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


def chain(*nodes, state=Notes, **options):
    graph = StateGraph(state)
    for before, node in zip([START, *(each.__name__ for each in nodes)], nodes, strict=False):
        graph.add_node(node, **options).add_edge(before, node.__name__)
    return graph


def wrap(name, graph, **options):
    return LangGraph(name, graph, input=lambda turn: {"notes": []}, output=lambda state: state["notes"], **options)


@tool
def pay(to: str) -> dict:
    """Pay somebody."""
    ledger.write("pay", to=to)
    return {"paid": to}


def payees():
    return [each["to"] for each in ledger.entries("pay")]
