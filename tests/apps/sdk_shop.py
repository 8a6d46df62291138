"""An agent of the Claude Agent SDK, with in-process tools. With DIE_IN, the worker dies once inside that tool."""

import os
import signal

from claude_agent_sdk import ClaudeAgentOptions, create_sdk_mcp_server, tool

from perdure import App
from perdure.harnesses import ClaudeAgentSDK
from support import ledger

RECEIPT = {"type": "object", "properties": {"cents": {"type": "integer"}}, "required": ["cents"]}


def acted(name, text):
    ledger.write(name)
    if name in os.environ.get("DIE_IN", "") and ledger.count(name) == 1:
        os.killpg(0, signal.SIGKILL)
    return {"content": [{"type": "text", "text": text}]}


@tool("look_up", "Look up an order.", {"order": int})
async def look_up(arguments):
    return acted("look_up", f"Order {arguments['order']} cost 500 cents.")


@tool("refund", "Refund an order.", {"cents": int})
async def refund(arguments):
    return acted("refund", f"Refunded {arguments['cents']} cents.")


def options(**more):
    return ClaudeAgentOptions(mcp_servers={"shop": create_sdk_mcp_server("shop", tools=[look_up, refund])}, **more)


def drill_check(answer):
    return answer == {"cents": 500} and ledger.count("refund") - ledger.count("refunded earlier") == 1


def drill_reset():
    while ledger.count("refunded earlier") < ledger.count("refund"):
        ledger.write("refunded earlier")


structured = options(allowed_tools=["mcp__shop"], output_format={"type": "json_schema", "schema": RECEIPT})
app = App([ClaudeAgentSDK("helper", structured, replay={"mcp__shop__look_up": "safe"})])
