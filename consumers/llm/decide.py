"""Pure functions that turn a model's response into tool calls, a correction, or the run's answer."""

from typing import Any

from perdure.consumers.definitions.agent import OUTPUT_TOOL, Agent
from perdure.consumers.definitions.base_agent import BaseAgent
from perdure.consumers.definitions.signature import BadArguments, checked_object
from perdure.consumers.definitions.tool import AnyTool
from perdure.consumers.llm import answers, judgement
from perdure.consumers.llm.handoffs import Handoffs
from perdure.state.common import checks, codec, handlers
from perdure.state.model.exchanges import ToolCall, Turn
from perdure.state.model.outcomes import Commit, NewStep

MAX_CALLS_PER_TURN = 1000
TOO_MANY_CALLS = f"One response may make at most {MAX_CALLS_PER_TURN} calls. This one was not run."
_CUT_ANSWER = f"The response reached its token limit. Give a shorter answer, by calling the {OUTPUT_TOOL} tool."


def decide(
    agent: Agent,
    offered: list[str],
    turn_number: int,
    response: dict[str, Any],
    run_queue: str | None,
    verdict: judgement.Verdict = "whole",
    begun: str = "",
    handoffs: Handoffs | None = None,
    kept: dict[str, Any] | None = None,
) -> Commit:
    """`begun` is the text of the paused responses that this one continues. A rerun has `kept` some calls' results."""
    marker: dict[str, Any] = {"response": response} if verdict == "whole" else {"response": response, verdict: True}
    turn, queue = Turn(marker), run_queue or agent.queue
    calls = turn.calls()
    spawn: list[NewStep] = []
    speaker = agent
    if kept:
        marker["kept"] = kept
    if verdict == "empty":
        marker["answer"] = ""
    elif verdict == "cut" and not calls and agent.output_adapter is not None:
        marker["correction"] = _CUT_ANSWER  # half of a number is a number too
    elif not calls and verdict != "paused":
        answers.read_text(agent, begun + turn.text(), marker)
    for number, call in enumerate(calls, 1):
        if kept and str(number) in kept:
            continue
        try:
            if verdict == "cut":
                raise BadArguments(judgement.NOT_RUN)
            if number > MAX_CALLS_PER_TURN:
                raise BadArguments(TOO_MANY_CALLS)
            if call.name == OUTPUT_TOOL and agent.output_adapter is not None:
                if len(calls) > 1:
                    raise BadArguments(f"Call {OUTPUT_TOOL} alone, once you have seen the other calls' results.")
                marker |= {"answer": answers.answer_of(agent, call.arguments), "accepted": number}
            elif handoffs and (target := handoffs.target_of(call.name)):
                if "handed" in marker:
                    raise BadArguments(f"The conversation has gone to {speaker.name} already.")
                marker |= {"handed": handoffs.path_to(target), "accepted": number}
                speaker = target
            else:
                spawn.append(_tool_step(agent, offered, call, f"{turn_number}.{number}", queue))
        except BadArguments as problem:
            marker.setdefault("rejected", {})[str(number)] = str(problem)
    if "answer" in marker:
        return Commit(codec.to_json(marker), incomplete=turn.incomplete())
    following = NewStep(str(turn_number + 1), handlers.for_agent(speaker.name), run_queue or speaker.queue)
    handed = " ".join(marker.get("handed", ())) or None
    return Commit(codec.to_json(marker), spawn=tuple(spawn), next=following, handed=handed)


def _tool_step(agent: Agent, offered: list[str], call: ToolCall, step: str, queue: str) -> NewStep:
    """A call is checked before it is a step, so that a bad one can never become uncertain."""
    tool = checked_tool(agent, offered, call)
    return NewStep(step, handlers.for_tool(agent.name, tool.name), tool.queue or queue, call.arguments)


def out_of_turns(agent: BaseAgent, last: Turn | None = None) -> str:
    """More turns may not help a model that was still being corrected, so its last mistake is named."""
    advice = f"{agent.name} gave no answer within max_turns={agent.max_turns}. Raise it, and retry the run."
    mistake = last and next(iter(last.marker.get("rejected", {}).values()), last.marker.get("correction"))
    return f"{advice} The model was last told: {mistake}" if mistake else advice


def checked_tool(agent: BaseAgent, offered: list[str], call: ToolCall) -> AnyTool:
    if call.name not in offered:
        known = ", ".join(offered) or "none"
        raise BadArguments(f"There is no tool named {checks.brief(call.name)}. The tools are: {known}.")
    tool = agent.tools[call.name]
    try:
        tool.signature.validate(checked_object(call.arguments))
    except BadArguments as problem:
        raise BadArguments(f"The arguments for {tool.name} are not valid: {problem}") from None
    return tool
