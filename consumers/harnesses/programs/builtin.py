"""The four programs: how each is pointed at the gateway, and where it keeps its session.

Each is started with its own permission prompts and sandbox off, because the workspace is its boundary, and with its
subagents off, because their calls would have no intents.
"""

import json
import sqlite3
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from perdure.consumers.harnesses.programs import console, injected, live_output, user_config
from perdure.consumers.harnesses.programs.base import Program
from perdure.consumers.harnesses.programs.spec import Launch, Setting, Traits
from perdure.consumers.harnesses.programs.wires import Json

_DUMMY_KEY = "perdure-holds-the-key"
_CLAUDE_OFF = "Agent,Task,Workflow,ListAgents,SendMessage,ScheduleWakeup,EnterWorktree,ExitWorktree"
_CODEX_CONFIG = ".codex/config.toml"
_OPENCODE_CONFIGS = [f".config/opencode/{name}" for name in ("config.json", "opencode.json", "opencode.jsonc")]
# A compatible server's model may read only text, and an image that it refuses would stay in the program's session.
_INPUTS = {"anthropic": ["text", "image"], "openai": ["text", "image"], "openai-chat": ["text"]}


CLAUDE = Traits(
    "claude",
    "@anthropic-ai/claude-code",
    transcripts=(".claude/projects/*",),
    result_line='"tool_use_id":ID',
    readers=("Read", "Glob", "Grep", "WebFetch", "WebSearch"),
    prefix="mcp__perdure__",
    summary_prompts=("Your task is to create a detailed summary of", "Perform a web search for the query"),
    follow=console.follow_claude,
    shell="Bash",
    output_files="*/*/*/tasks/*.output",
)


class ClaudeCode(Program):
    _traits = CLAUDE
    _providers, _needs_model = ("anthropic",), False

    def _launch(self, setting: Setting) -> Launch:
        shared = self._shared_launch(setting)
        arguments = ["--print", "--permission-mode", "bypassPermissions"]
        arguments += ["--disallowed-tools", ",".join(self._tools_off()), *shared.arguments]
        arguments += ["--continue"] * setting.resume + [f"--model={self.model_name}"] * bool(self.model_name)
        arguments += ["--append-system-prompt-file", f"{setting.home}/perdure/instructions"] * bool(self.instructions)
        arguments += [*self._args, "--output-format=stream-json", "--verbose"]
        return Launch(arguments, shared.env, shared.home | {"perdure/instructions": self.instructions or ""})

    def _tools_off(self) -> list[str]:
        return _CLAUDE_OFF.split(",") + ["WebSearch", "WebFetch"] * self._workspace.__perdure__.confined

    def _shared_launch(self, setting: Setting) -> Launch:
        """What it needs under the Agent SDK too."""
        servers = {"mcpServers": {"perdure": {"type": "http", "url": f"{setting.url}/mcp"}}}
        env = {
            "ANTHROPIC_BASE_URL": setting.url,
            "ANTHROPIC_API_KEY": _DUMMY_KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",  # or a settings file could point it past the gateway
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "CLAUDE_CODE_EAGER_FLUSH": "1",
            "CLAUDE_CODE_DISABLE_CRON": "1",
            "CLAUDE_CODE_TMPDIR": f"{setting.home}/{live_output.FOLDER}",
            "ENABLE_TOOL_SEARCH": "false",
            "API_TIMEOUT_MS": str(int(self.timeout * 2000)),
            "CLAUDE_STREAM_IDLE_TIMEOUT_MS": str(int(self.timeout * 2000)),
            "IS_SANDBOX": "1",
        }
        home = {"perdure/mcp.json": json.dumps(servers), ".claude/rules/perdure.md": injected.BACKGROUND_NOTE}
        return Launch(["--mcp-config", f"{setting.home}/perdure/mcp.json"], env, home | injected.KEEP_OUTPUT_FOLDER)


class Codex(Program):
    _traits = Traits(
        "codex",
        "@openai/codex",
        transcripts=(".codex/sessions/*",),
        result_line=r'_output",[^\n]{0,200}"call_id":ID',
        readers=("view_image", "update_plan"),
        summary_prompts=("You are performing a CONTEXT CHECKPOINT COMPACTION",),
        prefix="mcp__perdure__",
        commands_span_calls=True,
    )
    _providers, _needs_model = ("openai",), False

    def _check(self) -> None:
        super()._check()
        _ = self._user_config

    @cached_property
    def _user_config(self) -> Json:
        data = self._home[_CODEX_CONFIG].data if _CODEX_CONFIG in self._home else b""
        return user_config.parse(data, f"{_CODEX_CONFIG} in home= of {self.name}", is_toml=True)

    def _launch(self, setting: Setting) -> Launch:
        provider = {"name": "perdure", "base_url": setting.url, "wire_api": "responses"}
        provider_limits = {
            "request_max_retries": 0,
            "stream_max_retries": 0,
            "stream_idle_timeout_ms": int(self.timeout * 2000),
        }
        # Without omit_tools_from they could be called only from inside a script, where no step could be made for them.
        server = {"url": f"{setting.url}/mcp", "required": True, "omit_tools_from": ["code_mode", "deferred"]}
        defaults = {
            "features": {"plugins": False},
            "analytics": {"enabled": False},
            "check_for_update_on_startup": False,
            "shell_environment_policy": {"set": {"BASH_ENV": f"{setting.home}/perdure/bash_env"}},
        }
        needed: Json = {
            "model_provider": "perdure",
            "model_providers": {"perdure": provider | provider_limits},
            "mcp_servers": {"perdure": server},
            "agents": {"enabled": False},
        }
        needed |= {"model": self.model_name} if self.model_name else {}
        if self.instructions:
            both = f"{self._user_config.get('developer_instructions', '')}\n\n{self.instructions}"
            needed["developer_instructions"] = both.removeprefix("\n\n")
        # As arguments, they would show the gateway's token to the machine's other users.
        config = user_config.as_toml(user_config.merged(defaults, self._user_config, needed))
        home = {_CODEX_CONFIG: config, "perdure/bash_env": injected.CODEX_BASH_ENV, **injected.KEEP_OUTPUT_FOLDER}
        arguments = ["exec", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox", *self._args]
        return Launch([*arguments, *["resume", "--last", "--all"] * setting.resume, "-"], {}, home)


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

    def _check(self) -> None:
        super()._check()
        self._user_configs()

    def _user_configs(self) -> tuple[Json, Json]:
        """Those of its home folder, and that of the variable in which it is given perdure's."""
        files = [
            user_config.parse(self._home[path].data, f"{path} in home= of {self.name}")
            for path in _OPENCODE_CONFIGS
            if path in self._home
        ]
        inline = self._env().get("OPENCODE_CONFIG_CONTENT", "").encode()
        return user_config.merged(*files), user_config.parse(inline, f"OPENCODE_CONFIG_CONTENT in env= of {self.name}")

    def _model(self, users: Json) -> Json:
        """What is added to its catalog's entry. The user may have described the model under any provider."""
        reads_pdf = self.provider != "openai-chat" and self.model_name.startswith(("claude-", "gpt-"))
        model: Json = {"modalities": {"input": _INPUTS[self.provider] + ["pdf"] * reads_pdf, "output": ["text"]}}
        with suppress(AttributeError, TypeError):  # OpenCode says what is wrong with a file of another shape
            providers = users.get("provider", {})
            for provider in (*providers.values(), providers.get(self.provider, {})):
                model |= provider.get("models", {}).get(self.model_name, {})
        return {name: value for name, value in model.items() if name != "provider"}

    def _launch(self, setting: Setting) -> Launch:
        files, inline = self._user_configs()
        users = user_config.merged(files, inline)
        # Its catalog of models goes by the provider's name. Under `openai` it would use the Responses API.
        name, package = ("perdure", "openai-compatible") if self.provider == "openai-chat" else (self.provider,) * 2
        options = {"baseURL": f"{setting.url}/v1", "apiKey": _DUMMY_KEY, "timeout": False}
        provider = {"npm": f"@ai-sdk/{package}", "options": options, "models": {self.model_name: self._model(users)}}
        instructions = [f"{setting.home}/perdure/instructions.md"] * bool(self.instructions)
        needed = {
            "provider": {name: provider},
            "enabled_providers": [name],
            "model": f"{name}/{self.model_name}",
            "mcp": {"perdure": {"type": "remote", "url": f"{setting.url}/mcp", "oauth": False, "timeout": 60_000}},
            # The last rule that matches wins. These come after the user's, but a key of theirs would keep its place.
            "permission": {"perdure_*": "allow", "tas?": "deny", "question": "deny"},
            "instructions": [*inline.get("instructions", ()), *instructions],
            "shell": f"{setting.home}/perdure/bash",
            "snapshot": False,
            "share": "disabled",
        }
        off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        env = {
            "OPENCODE_CONFIG_CONTENT": json.dumps(user_config.merged(inline, needed)),
            "PERDURE_SHELL": str(users.get("shell", "bash")),
            **{f"OPENCODE_DISABLE_{each}": "1" for each in off},
        }
        # A stored session names the model that it last used, perhaps under another provider's name.
        arguments = ["run", "--auto", f"--model={needed['model']}"]
        arguments += ["--continue" if setting.resume else "--title=perdure", *self._args]
        home = {"perdure/instructions.md": self.instructions or "", "perdure/bash": injected.OPENCODE_SHELL}
        return Launch(arguments, env, home | injected.KEEP_OUTPUT_FOLDER)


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
        model = {"id": self.model_name, "api": api[self.provider], "input": _INPUTS[self.provider]}
        model |= {"host": urlsplit(self._address()).hostname or "", "vendor": self.provider.removesuffix("-chat")}
        given = {
            "url": setting.url,
            "key": _DUMMY_KEY,
            "model": model,
            "output": f"{setting.home}/{live_output.FOLDER}",
        }
        home = {
            ".pi/agent/extensions/perdure.js": f"const perdure = {json.dumps(given)};\n{injected.PI_EXTENSION}",
            "perdure/instructions": self.instructions or "",
            **injected.KEEP_OUTPUT_FOLDER,
        }
        arguments = ["--print", "--provider", "perdure", "--model", self.model_name, *["--continue"] * setting.resume]
        arguments += ["--append-system-prompt", f"{setting.home}/perdure/instructions"] * bool(self.instructions)
        return Launch([*arguments, *self._args], {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}, home)
