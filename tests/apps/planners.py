import os

import pydantic_ai

from perdure import App
from perdure.harnesses import PydanticAI
from support import ledger

agent = pydantic_ai.Agent("openai-chat:scripted")


@agent.tool_plain
def search() -> str:
    ledger.write("search")
    ledger.pass_gate()
    return "found"


@agent.tool_plain
def book(seat: str) -> str:
    ledger.write("book")
    ledger.pass_gate()
    return "booked"


app = App(
    [PydanticAI("planner", agent, replay={"search": "safe"}, on_uncertain=os.environ.get("ON_UNCERTAIN", "hold"))]
)
