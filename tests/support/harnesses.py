"""Each harness, and how a model would address its tools."""

import json
from collections.abc import Callable
from typing import NamedTuple

import pydantic_ai

from perdure.harnesses import ClaudeAgentSDK, ClaudeCode, Codex, Fx, LangGraph, OpenAIAgents, OpenCode, Pi, PydanticAI
from perdure.testing import Reply


class Kind(NamedTuple):
    make: Callable
    shell: Callable
    prefix: str = ""

    def tool(self, name, **arguments):
        return self.prefix + name, arguments


def _bash(name, **more):
    return lambda command: (name, {"command": command, **more})


def _script(command):
    call = json.dumps({"cmd": command, "login": False, "yield_time_ms": 30_000})
    return "exec", f"text((await tools.exec_command({call})).output)"


def _terminal(command):
    return "terminal", {"request": {"action": "exec", "command": command}}


def _with(program, model):
    return lambda name, **options: program(name, model, **options)


def _pydantic(name, **options):
    return PydanticAI(name, pydantic_ai.Agent("openai-chat:scripted"), builtins=True, **options)


def _langgraph(name, **options):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="scripted")
    return LangGraph(name, lambda tools: create_agent(model, tools), builtins=True, **options)


def _openai_agents(name, **options):
    from support.openai_agents import Agent

    return OpenAIAgents(name, Agent(name, model="scripted"), builtins=True, **options)


def _claude_sdk(name, **options):
    from claude_agent_sdk import ClaudeAgentOptions

    return ClaudeAgentSDK(name, ClaudeAgentOptions(permission_mode="bypassPermissions"), **options)


PROGRAMS = {
    "claude-code": Kind(ClaudeCode, _bash("Bash"), "mcp__perdure__"),
    "codex": Kind(Codex, _script, "mcp__perdure/"),
    "opencode": Kind(_with(OpenCode, "openai-chat:scripted"), _bash("bash", description="A command"), "perdure_"),
    "pi": Kind(_with(Pi, "openai-chat:scripted"), _bash("bash")),
    "fx": Kind(_with(Fx, "vercel:scripted"), _terminal, "perdure_"),
}
OTHER_PROVIDERS = {
    f"{name}-{provider}": PROGRAMS[name]._replace(make=_with(program, f"{provider}:scripted"))
    for name, program in (("opencode", OpenCode), ("pi", Pi))
    for provider in ("anthropic", "openai")
}
KINDS = {"pydantic-ai": Kind(_pydantic, _bash("bash")), **PROGRAMS, **OTHER_PROVIDERS}
KINDS["langgraph"] = Kind(_langgraph, _bash("bash"))
KINDS["openai-agents"] = Kind(_openai_agents, _bash("bash"))
KINDS["claude-agent-sdk"] = PROGRAMS["claude-code"]._replace(make=_claude_sdk)


def calling(*turns):
    """A script that makes each turn's calls, and then answers with all that it was told."""

    def script(request):
        if request.turn < len(turns):
            return Reply(f"Turn {request.turn}.", turns[request.turn])
        return json.dumps(request.results)

    return script
