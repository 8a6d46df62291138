"""The checkpoint saver, and what is stored of a graph."""

import asyncio
import dataclasses
import os
import random
from typing import Annotated, TypedDict

import ormsgpack
import pytest
from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.serde import jsonplus
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel

from perdure import InvalidInput
from perdure.consumers.harnesses.langgraph import values
from perdure.consumers.harnesses.langgraph.saver import Saver
from perdure.harnesses import LangGraph
from support.graphs import chain


class Plan(BaseModel):
    city: str


@dataclasses.dataclass
class Trip:
    plan: Plan


def through_files(name):
    def method(self, *args, **kwargs):
        result = getattr(saver := Saver(self.files, "own"), name)(*args, **kwargs)
        saver.store()
        return result

    return method


class Forgetful(Saver):
    """Nothing but its files lasts from one call to the next."""

    def __init__(self):
        self.files = {}

    get_tuple, list, put, put_writes = map(through_files, ["get_tuple", "list", "put", "put_writes"])
    delete_thread, prune = map(through_files, ["delete_thread", "prune"])
    copy_thread, delete_for_runs = map(through_files, ["copy_thread", "delete_for_runs"])


def test_it_passes_the_conformance_suite_of_langgraph():
    @checkpointer_test(name="perdure")
    async def saver():
        yield Forgetful()

    results = asyncio.run(validate(saver)).results.values()
    assert [(each.passed, each.failures) for each in results] == [(True, [])] * 8
    assert sum(each.tests_passed for each in results) >= 58


def test_stored_data_can_name_only_classes_of_data():
    assert values.loads(values.dumps(trip := Trip(Plan(city="Sneek")))) == trip
    for module, name in (("os", "mkdir"), ("logging", "FileHandler")):
        named = ormsgpack.Ext(jsonplus.EXT_CONSTRUCTOR_SINGLE_ARG, ormsgpack.packb([module, name, "made"]))
        assert (values.loads(ormsgpack.packb([named])), os.path.exists("made")) == ("made", False)
    with pytest.raises(NotImplementedError):
        values.SERDE.loads_typed(("pickle", b"N."))
    with pytest.raises(InvalidInput, match="pass clients through context="):
        values.dumps(object())


def test_a_turn_costs_the_same_however_long_the_conversation_is(site):
    def talk(state):
        return {"messages": [*state["messages"], AIMessage(random.randbytes(2000).hex())]}

    graph = StateGraph(MessagesState).add_node("inner", chain(talk, state=MessagesState).compile())
    graph.add_node(talk).add_edge(START, "inner").add_edge("inner", "talk")
    site.serve(agents=[LangGraph("g", graph, output=lambda state: len(state["messages"]))])
    costs = []
    for number in range(1, 19):
        run = site.client.submit("g", "Go.", session="s")
        assert run.result(30) == 3 * number
        costs.append(sum(len(repr(entry.data)) for entry in site.events(run)))
    assert sum(costs[12:]) < 1.5 * sum(costs[:6])


def test_a_transcript_channel_follows_its_session_into_a_fork(site):
    class State(TypedDict):
        messages: Annotated[list, TranscriptChannel(list)]

    def count(state):
        return {"messages": [AIMessage(str(len(state["messages"])))]}

    site.serve(agents=[LangGraph("g", chain(count, state=State))])
    assert [site.client.submit("g", "Go.", session="s").result(30) for _ in range(2)] == ["1", "3"]
    assert site.client.submit("g", "Go.", session=site.client.session("s").fork().id).result(30) == "5"


def test_a_delta_channel_keeps_the_writes_that_it_is_rebuilt_from(site):
    class State(TypedDict):
        seen: Annotated[list, DeltaChannel(lambda old, new: old + [item for each in new for item in each])]

    def note(state):
        return {"seen": [len(state["seen"])]}

    site.serve(agents=[LangGraph("g", chain(note, state=State), input=lambda turn: {"seen": [turn.prompt]})])
    answers = [site.client.submit("g", prompt, session="s").result(30) for prompt in "abc"]
    assert answers[-1] == {"seen": ["a", 1, "b", 3, "c", 5]}
