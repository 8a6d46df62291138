"""Import the OpenAI Agents SDK through this module, which takes away its exporter of traces."""

import agents
from agents import Agent

agents.set_trace_processors([])

__all__ = ["Agent", "agents"]
