"""An agent of the OpenAI Agents SDK with a guardrail, a handoff, a subagent and an approval, and its model's script."""

import os

from perdure import App
from perdure.harnesses import OpenAIAgents
from perdure.testing import Reply
from support import ledger
from support.openai_agents import Agent, agents


@agents.function_tool
def lookup() -> str:
    ledger.write("lookup")
    ledger.pass_gate(os.environ.get("GATE"))
    return "found"


@agents.function_tool(needs_approval="GATE" not in os.environ)
def refund(cents: int) -> str:
    ledger.write("refund")
    ledger.pass_gate(os.environ.get("GATE"))
    return f"refunded {cents}"


@agents.input_guardrail
async def on_topic(context, agent, input):
    verdict = await agents.Runner.run(Agent("judge", model="judge"), input)
    return agents.GuardrailFunctionOutput(verdict.final_output, verdict.final_output != "fine")


clerk = Agent("clerk", model="clerk", tools=[refund])
billing = Agent("billing", model="billing", tools=[clerk.as_tool("ask_clerk", "Have the clerk pay.")])
to_billing = agents.handoff(billing, on_handoff=lambda context: ledger.write("handed"))
triage = Agent("triage", model="triage", handoffs=[to_billing], input_guardrails=[on_topic])
desk = Agent("desk", model="desk", tools=[lookup, refund])


def script(request):
    calls = {
        "triage": [("transfer_to_billing", {})],
        "billing": [("ask_clerk", {"input": "Pay."})] * (request.turn == 1),
        **dict.fromkeys(("clerk", "desk"), [("refund", {"cents": 5})] * (request.turn == 0)),
    }.get(request.body["model"])
    return Reply("On it.", calls) if calls else request.results[-1] if request.results else "fine"


app = App(
    [
        OpenAIAgents("triage", triage),
        OpenAIAgents("desk", desk, replay={"lookup": "safe"}, on_uncertain=os.environ.get("ON_UNCERTAIN", "hold")),
    ]
)
