"""fx, which reaches its models through Vercel's AI Gateway."""

import functools
import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from perdure.consumers.harnesses.position import WHOLE_RUN, Position
from perdure.consumers.harnesses.programs import injected, live_output, user_config
from perdure.consumers.harnesses.programs.base import Program
from perdure.consumers.harnesses.programs.fx import session
from perdure.consumers.harnesses.programs.spec import Launch, ProgramSpec, Setting, Traits
from perdure.consumers.harnesses.programs.wire_ai_sdk import PREFIX, AiSdk
from perdure.consumers.harnesses.programs.wires import Json
from perdure.consumers.harnesses.turn import Turn
from perdure.state.common import codec, settings
from perdure.state.common.errors import InvalidInput

_ADDRESS = "https://ai-gateway.vercel.sh"
_SERVERS, _SETTINGS = ".fx/mcp.json", ".fx/settings.json"
_LAST_FINISHED = "finished.json"
_PROGRESS = "progress"
# fx refuses a session that other users could read, and stored files have no modes. Its standard error, which has its
# commands' output, goes to a file for live readers. The end of that file explains a failure.
_START = f"""
chmod -R go= "$HOME/.fx" || exit
log="$HOME/{live_output.FOLDER}/{_PROGRESS}"
"$@" 2>>"$log" && exit
code=$?
tail -c 2000 "$log"
exit "$code"
"""


class Fx(Program):
    """Vercel's fx. It takes the options of the other programs.

    Args:
        model: 'vercel:CREATOR/NAME'. By default fx chooses.
        base_url: By default AI_GATEWAY_BASE_URL of the worker, or else Vercel's AI Gateway.
        api_key: By default AI_GATEWAY_API_KEY of the worker. It may be a function of the context.
    """

    _traits = Traits(
        "fx",
        "vercel-labs/fx",
        transcripts=(f"{session.SESSIONS}*", ".fx/memories.json"),
        result_line='"tool_call_id":ID',
        readers=(
            "read_file", "glob_files", "grep_files", "list_files", "file_info", "semantic_search", "read_tool_result",
            "skill", "vision", "web_fetch", "mcp_search_tools", "mcp_select_tool",
        ),
        prefix=PREFIX,
        output_files=_PROGRESS,
    )  # fmt: skip
    _providers, _needs_model = ("vercel",), False

    async def _drive(self, spec: ProgramSpec, turn: Turn) -> Any:
        from perdure.consumers.harnesses.programs.fx.driver import FxDriver

        known = Position.read(turn)
        is_unfinished = 0 < known.turn < WHOLE_RUN
        goes_on = is_unfinished and known.run == turn.ctx.run_id
        if not is_unfinished:
            turn.state[_LAST_FINISHED] = codec.to_json(list(known))
        elif not goes_on:
            # A new prompt makes fx forget a turn that it has not finished, so it is told of all that it then lacks.
            Position(*json.loads(turn.state.get(_LAST_FINISHED, b"[]"))).write(turn)
        spec = replace(spec, launch=functools.partial(self._launch, goes_on=goes_on))
        return await FxDriver(self, spec, turn, self.instructions).run()

    def _launch(self, setting: Setting, *, goes_on: bool = False) -> Launch:
        ours = {"type": "http", "url": f"{setting.url}/mcp", "required": True}
        servers = user_config.merged(self._user_config(_SERVERS), {"mcp": {"perdure": ours}})
        env = {
            "AI_GATEWAY_API_KEY": "perdure-holds-the-key",
            "FX_GATEWAY_BASE_URL": setting.url,
            "FX_GATEWAY_CHAT_URL": setting.url + AiSdk.path,
            "FX_AUTO_UPGRADE": "0",
        }
        env |= {"FX_MODEL": self.model_name} if self.model_name else {}
        arguments = ["ask", "--yolo", "--quiet", *["--resume", "last"] * setting.resume]
        arguments += ["--continue-recovery"] * goes_on
        return Launch([*arguments, *self._args], env, {_SERVERS: json.dumps(servers), **injected.KEEP_OUTPUT_FOLDER})

    def _to_store(self, files: dict[str, bytes], spare_folder: Path) -> dict[str, bytes]:
        return session.compacted(files)

    def _user_config(self, path: str) -> Json:
        data = self._home[path].data if path in self._home else b""
        return user_config.parse(data, f"{path} in home= of {self.name}")

    def _check(self) -> None:
        super()._check()
        self._user_config(_SERVERS)
        if self._user_config(_SETTINGS).get("provider", "gateway") != "gateway":
            raise InvalidInput(
                f"{_SETTINGS} in home= of {self.name} chooses a subscription, whose requests could not be stored. "
                "Remove its 'provider'."
            )
        if not (self._key_function or self._credentials()) and self._address() == _ADDRESS:
            raise InvalidInput("Its model needs a key. Set AI_GATEWAY_API_KEY, or pass api_key=.")
        from perdure.consumers.harnesses.programs.fx import driver  # noqa: F401  (before processes are forked)

    def _address(self) -> str:
        return self._base_url or settings.read("AI_GATEWAY_BASE_URL") or _ADDRESS

    def _credentials(self, given: str | None = None) -> dict[str, str]:
        key = given or self._api_key or settings.read("AI_GATEWAY_API_KEY")
        return {"authorization": f"Bearer {key}"} if key else {}

    @functools.cached_property
    def _installed(self) -> tuple[list[str], list[str]]:
        if shutil.which(self._program) is None:
            raise InvalidInput(
                f"There is no program {self._program!r} here. Install {self._traits.package}, or pass program=."
            )
        command, shown = super()._installed
        return ["/bin/sh", "-c", _START, "sh", *command], shown
