"""The four programs: how each is pointed at the gateway, and where it keeps its session.

Each is started with its own permission prompts and sandbox off, because the workspace is its boundary, and with its
subagents off, because their calls would have no intents.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from perdure.consumers.harnesses.programs.base import Program
from perdure.consumers.harnesses.programs.spec import Launch, Setting, Traits

_DUMMY_KEY = "perdure-holds-the-key"
_CLAUDE_OFF = "Agent,Task,Workflow,ListAgents,SendMessage,ScheduleWakeup,EnterWorktree,ExitWorktree"
# A compatible server's model may read only text, and an image that it refuses would stay in the program's session.
_INPUTS = {"anthropic": ["text", "image"], "openai": ["text", "image"], "openai-chat": ["text"]}


class ClaudeCode(Program):
    _traits = Traits(
        "claude",
        "@anthropic-ai/claude-code",
        transcripts=(".claude/projects/*",),
        result_line='"tool_use_id":ID',
        readers=("Read", "Glob", "Grep", "WebFetch", "WebSearch"),
        prefix="mcp__perdure__",
        summary_prompts=("Your task is to create a detailed summary of", "Perform a web search for the query"),
    )
    _providers, _needs_model = ("anthropic",), False

    def _launch(self, setting: Setting) -> Launch:
        servers = {"mcpServers": {"perdure": {"type": "http", "url": f"{setting.url}/mcp"}}}
        disallowed = _CLAUDE_OFF + ",WebSearch,WebFetch" * self._workspace.__perdure__.confined
        arguments = ["--print", "--permission-mode", "bypassPermissions", "--disallowed-tools", disallowed]
        arguments += ["--mcp-config", f"{setting.home}/perdure/mcp.json", *["--continue"] * setting.resume]
        arguments += [f"--model={self.model_name}"] * bool(self.model_name)
        arguments += ["--append-system-prompt-file", f"{setting.home}/perdure/instructions"] * bool(self.instructions)
        env = {
            "ANTHROPIC_BASE_URL": setting.url,
            "ANTHROPIC_API_KEY": _DUMMY_KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "CLAUDE_CODE_EAGER_FLUSH": "1",
            "CLAUDE_CODE_DISABLE_CRON": "1",
            "ENABLE_TOOL_SEARCH": "false",
            "API_TIMEOUT_MS": str(int(self.timeout * 2000)),
            "CLAUDE_STREAM_IDLE_TIMEOUT_MS": str(int(self.timeout * 2000)),
            "IS_SANDBOX": "1",
        }
        home = {"perdure/mcp.json": json.dumps(servers), "perdure/instructions": self.instructions or ""}
        return Launch([*arguments, *self._args], env, home)


class Codex(Program):
    _traits = Traits(
        "codex",
        "@openai/codex",
        transcripts=(".codex/sessions/*",),
        result_line=r'_output",[^\n]{0,200}"call_id":ID',
        readers=("view_image", "update_plan"),
        summary_prompts=("You are performing a CONTEXT CHECKPOINT COMPACTION",),
        prefix="mcp__perdure__",
    )
    _providers, _needs_model = ("openai",), False

    def _launch(self, setting: Setting) -> Launch:
        provider = {"name": "perdure", "base_url": setting.url, "wire_api": "responses"}
        provider_limits = {
            "request_max_retries": 0,
            "stream_max_retries": 0,
            "stream_idle_timeout_ms": int(self.timeout * 2000),
        }
        settings: dict[str, Any] = {
            "model_provider": "perdure",
            **{f"model_providers.perdure.{name}": value for name, value in (provider | provider_limits).items()},
            "mcp_servers.perdure.url": f"{setting.url}/mcp",
            "mcp_servers.perdure.required": True,
            # Otherwise they could be called only from inside a script, where no step could be made for them.
            "mcp_servers.perdure.omit_tools_from": ["code_mode", "deferred"],
            "agents.enabled": False,
            "features.plugins": False,
            "analytics.enabled": False,
            "check_for_update_on_startup": False,
        }
        settings |= {"model": self.model_name} if self.model_name else {}
        settings |= {"developer_instructions": self.instructions} if self.instructions else {}
        config = "".join(f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in settings.items())
        arguments = ["exec", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox", *self._args]
        return Launch(
            [*arguments, *["resume", "--last", "--all"] * setting.resume, "-"], {}, {".codex/config.toml": config}
        )


class OpenCode(Program):
    _traits = Traits(
        "opencode",
        "opencode-ai",
        transcripts=(".local/share/opencode/opencode.db", ".local/share/opencode/opencode.db-wal"),
        result_line=None,
        readers=("read", "glob", "grep", "list", "webfetch", "skill"),
        prefix="perdure_",
    )

    def _to_store(self, files: dict[str, bytes], spare_folder: Path) -> dict[str, bytes]:
        """The log holds each version of each page, so it is folded into a copy of the database."""
        database, log = self._traits.transcripts
        if not files.get(log) or database not in files:
            return files
        (copy := spare_folder / "copy.db").write_bytes(files[database])
        (spare_folder / "copy.db-wal").write_bytes(files[log])
        try:
            with closing(sqlite3.connect(copy)) as connection:
                connection.executescript("PRAGMA synchronous = OFF; PRAGMA wal_checkpoint(TRUNCATE)")
        except sqlite3.DatabaseError as error:
            raise OSError(f"its database cannot be read: {error}") from None
        return {database: copy.read_bytes()}

    def _launch(self, setting: Setting) -> Launch:
        package = {"anthropic": "anthropic", "openai": "openai", "openai-chat": "openai-compatible"}[self.provider]
        options = {"baseURL": f"{setting.url}/v1", "apiKey": _DUMMY_KEY, "timeout": False}
        models = {self.model_name: {"modalities": {"input": _INPUTS[self.provider], "output": ["text"]}}}
        config = {
            "provider": {"perdure": {"npm": f"@ai-sdk/{package}", "options": options, "models": models}},
            "enabled_providers": ["perdure"],
            "model": f"perdure/{self.model_name}",
            "mcp": {"perdure": {"type": "remote", "url": f"{setting.url}/mcp", "oauth": False, "timeout": 60_000}},
            "permission": {"*": "allow", "task": "deny", "question": "deny"},
            "instructions": [f"{setting.home}/perdure/instructions.md"] * bool(self.instructions),
            "snapshot": False,
            "share": "disabled",
        }
        off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        env = {"OPENCODE_CONFIG_CONTENT": json.dumps(config), **{f"OPENCODE_DISABLE_{name}": "1" for name in off}}
        arguments = ["run", "--continue" if setting.resume else "--title=perdure", *self._args]
        return Launch(arguments, env, {"perdure/instructions.md": self.instructions or ""})


class Pi(Program):
    _traits = Traits(
        "pi",
        "@earendil-works/pi-coding-agent",
        transcripts=(".pi/agent/sessions/*",),
        result_line='"toolCallId":ID',
        readers=("read", "grep", "find", "ls"),
        prefix="",
    )

    def _launch(self, setting: Setting) -> Launch:
        api = {"anthropic": "anthropic-messages", "openai": "openai-responses", "openai-chat": "openai-completions"}
        provider = {
            "baseUrl": setting.url,
            "api": api[self.provider],
            "apiKey": _DUMMY_KEY,
            "models": [{"id": self.model_name, "input": _INPUTS[self.provider]}],
        }
        home = {
            ".pi/agent/models.json": json.dumps({"providers": {"perdure": provider}}),
            ".pi/agent/extensions/perdure.js": f"const url = {json.dumps(setting.url + '/mcp')};\n{_PI_EXTENSION}",
            "perdure/instructions": self.instructions or "",
        }
        arguments = ["--print", "--provider", "perdure", "--model", self.model_name, *["--continue"] * setting.resume]
        arguments += ["--append-system-prompt", f"{setting.home}/perdure/instructions"] * bool(self.instructions)
        return Launch([*arguments, *self._args], {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}, home)


_PI_EXTENSION = """
async function ask(method) {
  const response = await fetch(url, { method: "POST", body: JSON.stringify({ id: 1, method }) });
  return (await response.json()).result;
}

export default async function (pi) {
  for (const { name, description, inputSchema } of (await ask("tools/list")).tools) {
    async function execute() {
      const { content, isError } = await ask("tools/call");
      if (isError) throw new Error(content[0].text);
      return { content, details: {} };
    }
    pi.registerTool({ name, label: name, description, parameters: inputSchema, execute });
  }
}
"""
