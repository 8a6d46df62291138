"""One run of a graph: its checks, its input, its state in the session, and its answer."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel

from perdure.consumers.definitions.hooks import ask
from perdure.consumers.execution.workflows import tasks
from perdure.consumers.harnesses.attempts import WrongSurroundings, response_of
from perdure.consumers.harnesses.base import BaseHarness
from perdure.consumers.harnesses.langgraph import frames, hooks, interrupts, models, tools
from perdure.consumers.harnesses.langgraph.frames import Entry, Frame
from perdure.consumers.harnesses.langgraph.saver import Saver
from perdure.consumers.harnesses.position import WHOLE_RUN, Position, missed
from perdure.consumers.harnesses.turn import Turn
from perdure.consumers.llm.repair import plain
from perdure.consumers.llm.repair.values import OPENING
from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput
from perdure.state.common.redaction import error_text
from perdure.state.model.exchanges import Message

Graph = CompiledStateGraph[Any, Any, Any, Any]
Function = Callable[[Any], Any] | None


class _RunSaver(Saver):
    """The journal has a subgraph's progress. Only one with `checkpointer=True` has a state that outlasts its node."""

    def put(self, config: RunnableConfig, *saved: Any) -> RunnableConfig:
        at = self._saved("put", config, *saved)
        return {"configurable": at | {"checkpoint_id": saved[0]["id"]}}

    def put_writes(self, config: RunnableConfig, *saved: Any) -> None:
        self._saved("put_writes", config, *saved)

    def _saved(self, method: str, config: RunnableConfig, *saved: Any) -> dict[str, Any]:
        at = {key: config["configurable"].get(key) for key in ("thread_id", "checkpoint_ns", "checkpoint_id")}
        if ":" not in str(at["checkpoint_ns"]) and (frame := frames.current.get()):
            frame.note("saver", method, {"configurable": at}, *saved)
        return at


class Runner:
    def __init__(
        self,
        harness: BaseHarness,
        graph: Any,
        input: Function,
        output: Function,
        context: Function,
        config: Mapping[str, Any] | Function,
        require_finish_reason: bool,
    ) -> None:
        self._harness, self._given, self._require_finish_reason = harness, graph, require_finish_reason
        self._input, self._output, self._context, self._config = input, output, context, config
        self._built: tuple[dict[str, Any], Graph] | None = None
        if (harness.tools or harness.servers) and not callable(graph):
            raise InvalidInput(
                f"A graph that is built already cannot be offered the tools of {harness.name}. Pass a function that "
                "builds it from them, such as lambda tools: create_agent(model, [search, *tools])."
            )
        builder = self._graph().builder
        if input is None and "messages" not in builder.schemas[builder.input_schema]:
            raise InvalidInput(
                f"The graph of {harness.name} takes no messages. Say how it is given a prompt, such as with "
                "input=lambda turn: {'question': turn.prompt}."
            )
        hooks.install()

    async def run(self, turn: Turn) -> Any:
        graph, operations, session = self._graph(), turn.__perdure__, turn.ctx.session_id
        entry = Entry(self._harness, operations, self._require_finish_reason)
        entry.saver = _RunSaver(turn.state, session)
        await entry.load()
        _recall(entry, turn)
        context = await self._call(turn, self._context, turn.ctx) if self._context else turn.ctx.deps
        config: Any = (await self._call(turn, self._config, turn.ctx) if callable(self._config) else self._config) or {}
        config = {**config, "configurable": {**config.get("configurable", {}), "thread_id": session}}
        input = await self._call(turn, self._input, turn) if self._input else {"messages": _new_messages(turn)}
        tasks.owner.set(None)  # the library's timeouts are not durable
        token = frames.current.set(Frame(entry, "top"))
        try:
            durable = graph.copy({"checkpointer": entry.saver})
            state = await durable.ainvoke(input, config, context=context, durability="exit")
        except Exception as error:
            if models.is_request_failure(error):  # the graph's own fallbacks are spent
                raise WrongSurroundings(error_text(error)) from error
            raise
        finally:
            frames.current.reset(token)
            entry.close()
        answer = await self._call(turn, self._output, state) if self._output else _answer(state)
        entry.saver.prune([session])
        entry.saver.store()
        Position(turn.ctx.run_id, WHOLE_RUN).write(turn)
        return answer

    async def _call(self, turn: Turn, function: Callable[[Any], Any], argument: Any) -> Any:
        return await ask(turn.__perdure__.runtime.threads, function, argument)

    def _graph(self) -> Graph:
        """It is built again once a worker has listed the tools of MCP servers."""
        harness, graph = self._harness, self._given
        if self._built is None or self._built[0] != harness.tools:
            graph = graph(tools.for_graph(harness.tools)) if callable(graph) else graph
            try:
                graph = graph.compile() if isinstance(graph, StateGraph) else graph
            except ValueError as error:
                raise InvalidInput(f"The graph of {harness.name} does not compile: {error}") from None
            if not isinstance(graph, CompiledStateGraph):
                raise InvalidInput(
                    f"The graph of {harness.name} is {checks.brief(graph)}: pass a StateGraph, compiled or not."
                )
            if any(each.interrupt_before_nodes or each.interrupt_after_nodes for each in _graphs(graph)):
                raise InvalidInput(f"In the graph of {harness.name}, {interrupts.NO_BREAKPOINTS}")
            self._built = dict(harness.tools), graph
        return self._built[1]


def _graphs(graph: Any) -> Iterator[Any]:
    if isinstance(graph, Pregel):
        yield graph
        yield from (found for node in graph.nodes.values() for each in node.subgraphs for found in _graphs(each))


def _recall(entry: Entry, turn: Turn) -> None:
    """What the session's state holds, and how the responses stand that this entry may skip."""
    saver, operations = entry.saver, entry.operations
    for namespace in list(saver.storage[turn.ctx.session_id]):
        checkpoint = saver.get({"configurable": {"thread_id": turn.ctx.session_id, "checkpoint_ns": namespace}})
        for channel, value in checkpoint["channel_values"].items() if checkpoint else ():
            entry.lists.offer(f"{namespace} {channel}", value)
    entry.lists.advance()
    if turns := operations.history.started[turn.ctx.run_id].turns:
        operations.latest = response_of(turns[-1].marker)
        cuts = operations.history.started[turn.ctx.run_id].cuts()
        operations.standing = replace(operations.standing, has_called=any(each.calls() for each in turns), cuts=cuts)


def _new_messages(turn: Turn) -> list[BaseMessage]:
    earlier = plain.messages(missed(turn))
    if Position.read(turn).run and earlier[:1] == [Message("user", OPENING)]:
        del earlier[0]  # the graph has the conversation's start
    return [*map(_converted, earlier), HumanMessage(tools.blocks(turn.prompt, turn.files))]


def _converted(message: Message) -> BaseMessage:
    content = tools.blocks(message.content, message.files)
    if message.role == "tool":
        return ToolMessage(
            content, tool_call_id=message.tool_call_id, status="error" if message.is_error else "success"
        )
    if message.role == "user":
        return HumanMessage(content)
    calls = [
        {
            "id": call.id,
            "name": call.name,
            "args": given if isinstance(given := call.arguments, dict) else {"input": given},
        }
        for call in message.tool_calls
    ]
    return AIMessage(content, tool_calls=calls)


def _answer(state: Any) -> Any:
    if isinstance(state, dict) and state.get("structured_response") is not None:
        return state["structured_response"]
    last = state["messages"][-1] if isinstance(state, dict) and state.get("messages") else None
    return str(last.text) if isinstance(last, BaseMessage) else state
