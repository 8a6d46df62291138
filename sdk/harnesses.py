"""Agents that were written for something else, with perdure's guarantees."""

from perdure.consumers.errors import ContextExceeded
from perdure.consumers.harnesses.base import Response, Result, ToolSpec
from perdure.consumers.harnesses.langgraph.harness import LangGraph
from perdure.consumers.harnesses.openai_agents.harness import OpenAIAgents
from perdure.consumers.harnesses.programs.builtin import ClaudeCode, Codex, OpenCode, Pi
from perdure.consumers.harnesses.programs.fx.harness import Fx
from perdure.consumers.harnesses.programs.sdk_harness import ClaudeAgentSDK
from perdure.consumers.harnesses.pydantic_ai.harness import PydanticAI
from perdure.consumers.harnesses.turn import Harness, Turn

__all__ = [
    "ClaudeAgentSDK",
    "ClaudeCode",
    "Codex",
    "ContextExceeded",
    "Fx",
    "Harness",
    "LangGraph",
    "OpenAIAgents",
    "OpenCode",
    "Pi",
    "PydanticAI",
    "Response",
    "Result",
    "ToolSpec",
    "Turn",
]
