"""What becomes of each of the Claude Agent SDK's options. One that cannot be honoured is refused by name."""

import os
from collections.abc import Container, Iterator
from dataclasses import fields, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions
from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport

from perdure.consumers.harnesses.programs.wires import STAND_IN
from perdure.consumers.workspaces.base import ROOT, Workspace
from perdure.consumers.workspaces.local import Local

_HONOURED = {
    "add_dirs", "allowed_tools", "betas", "can_use_tool", "cli_path", "client_app", "cwd", "debug_stderr",
    "disallowed_tools", "effort", "env", "extra_args", "hooks", "include_partial_messages", "max_budget_usd",
    "max_thinking_tokens", "max_turns", "mcp_servers", "model", "output_format", "permission_mode",
    "permission_prompt_tool_name", "plugins", "sandbox", "setting_sources", "settings", "skills", "stderr",
    "strict_mcp_config", "system_prompt", "task_budget", "thinking", "tools", "verbatim_prompts",
}  # fmt: skip
_SESSIONS = "perdure keeps the conversation, so submit runs with session=, and fork or reset that session"
_SUBAGENTS = "a subagent's calls would not be steps, so put another agent in tools="
_AUTO = "the requests of the auto mode's classifier are not passed on, so use can_use_tool or approve="
_REASONS = {
    **dict.fromkeys(("continue_conversation", "resume", "session_id", "fork_session", "resume_session_at"), _SESSIONS),
    **dict.fromkeys(("resume_drops_turn", "session_store", "session_store_flush", "load_timeout_ms"), _SESSIONS),
    **dict.fromkeys(("agents", "forward_subagent_text", "wait_for_background_agents"), _SUBAGENTS),
    "ask_when_auto_mode_cannot_check": _AUTO,
    "enable_file_checkpointing": "a Sandbox's files are stored with each step, so fork the session to go back",
    "fallback_model": "the program never sees the provider's failures, which retry= handles",
    "include_hook_events": "readers get perdure's events, not the SDK's messages",
    "max_buffer_size": "perdure reads the program's messages, of up to 64 MiB each",
    "user": "the program runs as the worker's user, inside its workspace",
}
# Flags that would bring back a refused option, or take the program away from perdure.
_FLAGS = {
    "agents", "continue", "fallback-model", "fork-session", "from-pr", "input-format", "max-budget-usd", "max-turns",
    "no-session-persistence", "output-format", "permission-mode", "resume", "resume-session-at", "sdk-url",
    "session-id", "worktree",
}  # fmt: skip
_VARIABLES = {
    "ANTHROPIC_CUSTOM_HEADERS", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CONFIG_DIR", "HOME",
}  # fmt: skip
FOR_THE_GATEWAY = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL")
"""Variables of `env` that the worker uses, and that the program is not given."""


def refusals(
    options: ClaudeAgentOptions, workspace: Workspace, tools_off: list[str], ours: list[str], variables: Container[str]
) -> Iterator[tuple[str, str]]:
    """Each option, with the reason. `ours` are perdure's tools, and `variables` those that perdure sets."""
    defaults = ClaudeAgentOptions()
    for name in (each.name for each in fields(options) if each.name not in _HONOURED):
        if (value := getattr(options, name)) != getattr(defaults, name) and value not in ({}, []):
            yield name, _REASONS.get(name, "this version of perdure does not know it")
    if options.permission_mode == "auto":
        yield "permission_mode", _AUTO
    if options.permission_mode == "plan" and any(not tool.endswith(STAND_IN) for tool in ours):
        yield "permission_mode", "'plan' would not stop perdure's tools from running, so leave out tools="
    if options.can_use_tool and options.permission_prompt_tool_name:
        yield "permission_prompt_tool_name", "the SDK takes either it or can_use_tool"
    if options.output_format is not None and not (
        options.output_format.get("type") == "json_schema" and "schema" in options.output_format
    ):
        yield "output_format", "it must be {'type': 'json_schema', 'schema': ...}"
    for name, listed in (("tools", options.tools), ("allowed_tools", options.allowed_tools)):
        for tool in (rule.partition("(")[0] for rule in (listed if isinstance(listed, list) else ())):
            if tool in tools_off:
                yield name, f"{tool} is off, since " + ("the Sandbox has no network" if "Web" in tool else _SUBAGENTS)
    for rule in options.disallowed_tools:
        if rule == "mcp__perdure" or any(fnmatchcase(tool, rule) for tool in ours):
            yield "disallowed_tools", f"{rule!r} covers perdure's own tools, which are chosen with tools="
    for flag in options.extra_args:
        if flag.partition("=")[0] in _FLAGS:
            yield "extra_args", f"--{flag} is for perdure to set, or has an option of its own"
    for name in options.env:
        if name in _VARIABLES or (name in variables and name not in FOR_THE_GATEWAY):
            yield "env", f"perdure decides on {name}, since the program reaches its model through the worker"
    yield from _refused_here(options, workspace)


def _refused_here(options: ClaudeAgentOptions, workspace: Workspace) -> Iterator[tuple[str, str]]:
    is_local = isinstance(workspace, Local)
    root = workspace.folder if isinstance(workspace, Local) else Path(ROOT)
    if options.cwd is not None and Path(options.cwd).resolve() != root:
        yield "cwd", "the program runs in its workspace, so pass workspace=Local(cwd), or Sandbox(seed=cwd) and no cwd"
    if options.add_dirs and not is_local:
        yield "add_dirs", "a Sandbox has no other folders of the host but its mounts=, which are read-only"
    if options.sandbox and options.sandbox.get("enabled") is not False and not is_local:
        yield "sandbox", "the program's own sandbox cannot run inside a Sandbox, which does that job"
    for name, server in servers(options).items():
        if name == "perdure":
            yield "mcp_servers", "the name 'perdure' is taken"
        if server.get("type") in ("http", "sse") and workspace.__perdure__.sealed:
            yield "mcp_servers", f"{name} is out of reach of a Sandbox with no network, so put an MCPServer in tools="


def servers(options: ClaudeAgentOptions) -> dict[str, Any]:
    return options.mcp_servers if isinstance(options.mcp_servers, dict) else {}


def host_paths(options: ClaudeAgentOptions) -> list[str]:
    """The files and folders that the options name, which a Sandbox is shown. A relative path is in the workspace."""
    prompt: Any = options.system_prompt if isinstance(options.system_prompt, dict) else {}
    named = [options.settings, options.mcp_servers, prompt.get("path"), *(each["path"] for each in options.plugins)]
    paths = (os.fspath(each) for each in named if isinstance(each, str | os.PathLike))
    return [path for path in paths if os.path.isabs(path) and os.path.exists(path)]


def bundled_program() -> str | None:
    return SubprocessCLITransport("", ClaudeAgentOptions())._find_bundled_cli()  # noqa: SLF001


def arguments(options: ClaudeAgentOptions, program: str, tools_off: list[str], *, resume: bool) -> list[str]:
    """As the SDK makes them, which it has no public function for.

    The program would count turns and cost anew at each start, and each call as a turn. So the harness counts them.
    """
    started = replace(
        options,
        cli_path=program,
        continue_conversation=resume,
        max_turns=None,
        max_budget_usd=None,
        include_partial_messages=False,
        disallowed_tools=[*options.disallowed_tools, *tools_off],
        permission_prompt_tool_name="stdio" if options.can_use_tool else options.permission_prompt_tool_name,
    )
    return SubprocessCLITransport("", started)._build_command()[1:]  # noqa: SLF001
