"""An agent to chat with. A message's first word picks what its model does."""

import json
import os

from pydantic import BaseModel
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel

from perdure import Agent, App, Context, Retry, Transient, ask_user, tool
from perdure.testing import Reply, fake_model
from support import ledger

SECRET = "the password is swordfish"


@tool(replay="safe")
def look_up(order: int) -> str:
    return f"Order {order} is a teapot."


@tool(approval=True)
def refund(cents: int) -> str:
    ledger.write("refund", cents=cents)
    return f"Refunded {cents}."


@tool(replay="safe")
async def wait(ctx: Context) -> str:
    return await ctx.wait_for("go")


@tool(replay="safe")
def stumble() -> None:
    raise ValueError(SECRET)


@tool(replay="safe", retry=Retry(attempts=1))
def park() -> None:
    raise Transient(SECRET)


@tool
def doubt() -> None:
    raise ValueError(SECRET)


@tool(replay="safe")
async def interview(ctx: Context) -> str:
    ctx.progress(1, 2, "Asking")
    cents = await ctx.ask("cents", "How much?", returns=int)
    return await ctx.call("pay", refund, {"cents": cents})


@tool(replay="safe")
async def delegate(ctx: Context) -> str:
    return await ctx.call("interview", interview, {})


CALLS = {
    "ask": [("ask_user", {"question": "Which one?", "choices": ["Red", "Blue"]})],
    "twice": [("ask_user", {"question": "Why?"}), ("ask_user", {"question": "Why?"})],
    "transfer": [("transfer_to_clerk", {})],
    "look": [("look_up", {"order": 7})],
    "story": [("look_up", {"order": 7})],
    "refund": [("refund", {"cents": 5})],
    "both": [("refund", {"cents": 5}), ("refund", {"cents": 6})],
    "beside": [("wait", {}), ("refund", {"cents": 5})],
    **{name: [(name, {})] for name in ("wait", "delegate", "stumble", "park", "doubt")},
}


async def respond(messages, _):
    parts = [part for message in messages for part in message.parts]
    prompts = [part for part in parts if part.part_kind == "user-prompt"]
    said, since = prompts[-1].content, parts[parts.index(prompts[-1]) :]
    if not isinstance(said, str):
        yield f"Read {said[0].data.decode() if hasattr(said[0], 'data') else said[0]}."
        return
    word, results = said.split()[0], [str(part.content) for part in since if part.part_kind == "tool-return"]
    if word == "fail":
        yield "Half a"
        raise ValueError(SECRET)
    if word in CALLS and not results:
        yield "One moment."
        for index, (name, arguments) in enumerate(CALLS[word]):
            yield {index + 1: DeltaToolCall(name, json.dumps(arguments), tool_call_id=f"call_{index}")}
    elif word == "story" or "slowly" in said:
        opening = os.environ.get("OPENING", "Once upon")
        yield {0: DeltaThinkingPart(content=f"Begin with {opening}.")}
        yield opening
        await ledger.await_gate()
        yield " a time."
    else:
        yield "It went wrong." if word == "stumble" else " ".join(results) or f"You said {said}."


class Verdict(BaseModel):
    score: int


TOOLS = [look_up, refund, wait, stumble, park, doubt, ask_user, delegate]
clerk = Agent("clerk", fake_model(lambda request: "The clerk here."))
helper = Agent("helper", FunctionModel(stream_function=respond), tools=TOOLS, handoffs=[clerk])
judge = Agent("judge", fake_model([Reply(calls=[("final_result", {"score": 3})])]), output_type=Verdict)
app = App([helper, clerk, judge], [interview, refund])
