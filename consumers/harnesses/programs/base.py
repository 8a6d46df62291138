"""Declaring a coding agent's command-line program as a harness."""

import functools
import os
import shutil
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Unpack

from pydantic import SecretStr

from perdure.consumers.definitions import callables
from perdure.consumers.harnesses.base import HarnessOptions
from perdure.consumers.harnesses.programs import api_keys
from perdure.consumers.harnesses.programs.spec import Launch, ProgramSpec, Setting, Traits
from perdure.consumers.harnesses.programs.wire_ai_sdk import AiSdk
from perdure.consumers.harnesses.programs.wire_anthropic import Anthropic
from perdure.consumers.harnesses.programs.wire_openai import Chat, Responses
from perdure.consumers.harnesses.programs.wires import Wire
from perdure.consumers.harnesses.turn import Harness, Turn
from perdure.consumers.workspaces.base import Environment, environment
from perdure.consumers.workspaces.local import Local
from perdure.consumers.workspaces.sandbox import Sandbox
from perdure.state.common import checks, redaction, settings
from perdure.state.common.errors import InvalidInput, MissingRequirement
from perdure.state.model import trees

WIRES: dict[str, Wire] = {"anthropic": Anthropic(), "openai": Responses(), "openai-chat": Chat(), "vercel": AiSdk()}
_ADDRESSES = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1"}
_MAX_TURNS = 500


class Program(Harness):
    """A program runs inside its workspace, and reaches its model only through the worker, which holds the key.

    Args:
        model: 'anthropic:NAME', 'openai:NAME' (the Responses API) or 'openai-chat:NAME'.
        instructions: Added to the program's own.
        base_url: By default ANTHROPIC_BASE_URL or OPENAI_BASE_URL of the worker, or else the provider's own.
        api_key: By default ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN or OPENAI_API_KEY of the worker. A function of the
            context, sync or async, is asked each time that the program starts.
        program: Its path, if it is not on PATH.
        args: More arguments for it.
        env: Variables for it and its commands: a mapping, or the names of the worker's own to pass on.
        home: Files for its home folder, such as skills: a mapping of paths to text or bytes.
        require_finish_reason: Pass False for a server that ends whole responses with a word of its own.
    """

    _traits: ClassVar[Traits]
    _providers: ClassVar[tuple[str, ...]] = ("anthropic", "openai", "openai-chat")
    _needs_model: ClassVar[bool] = True

    def __init__(
        self,
        name: str,
        model: str | None = None,
        *,
        instructions: str | None = None,
        base_url: str | None = None,
        api_key: str | api_keys.KeyFunction | None = None,
        program: str | os.PathLike[str] | None = None,
        args: Sequence[str] = (),
        env: Environment = (),
        home: Mapping[str, str | bytes] | None = None,
        require_finish_reason: bool = True,
        **options: Unpack[HarnessOptions],
    ) -> None:
        given: Any = {"on_uncertain": "report", "max_turns": _MAX_TURNS} | options
        given["workspace"] = given.get("workspace") or Sandbox()
        super().__init__(name, **given)
        kind = type(self).__name__
        if not isinstance(self.workspace, Sandbox | Local):
            raise InvalidInput(
                f"{kind} is a real program, and needs real files on the worker's machine: "
                f"give {name} a Sandbox or a Local workspace."
            )
        self._workspace = self.workspace
        provider, _, self.model_name = checks.text(model or "", f"model= of {name}").partition(":")
        if (model is not None or self._needs_model) and not (provider in self._providers and self.model_name):
            forms = " or ".join(f"'{each}:NAME'" for each in self._providers)
            raise InvalidInput(f"model= of {name} is {checks.brief(model)}: {kind} takes {forms}.")
        self.provider = provider or self._providers[0]
        self.instructions = checks.optional_text(instructions, f"instructions= of {name}")
        self._base_url = checks.optional_text(base_url, f"base_url= of {name}")
        self._key_function = api_key if callable(api_key) else None
        self._api_key = None if callable(api_key) else checks.optional_text(api_key, f"api_key= of {name}")
        if self._key_function:
            callables.check_takes(self._key_function, ("ctx",), f"api_key= of {name}")
        self._program = self._traits.command if program is None else os.fspath(program)
        self._args = [
            checks.text(each, f"An item of args= of {name}") for each in checks.several(args, f"args= of {name}")
        ]
        self._env = environment(env, f"env= of {name}")
        self._require_finish_reason = require_finish_reason
        self._home: trees.Tree = {}
        trees.put_all(self._home, home or {}, f"home= of {name}")

    async def run(self, turn: Turn) -> Any:
        key = None
        if self._key_function:
            key = await api_keys.ask(self._key_function, turn, self.retry, f"api_key= of {self.name}")
        spec = ProgramSpec(
            self._traits, self._workspace, self.provider, WIRES[self.provider], self._address(), self._credentials(key),
            lambda: self._installed, self._home, self._env, self._launch, self._to_store, self._require_finish_reason,
        )  # fmt: skip
        with redaction.hiding([SecretStr(key)] if key else []):
            return await self._drive(spec, turn)

    async def _drive(self, spec: ProgramSpec, turn: Turn) -> Any:
        from perdure.consumers.harnesses.programs.driver import Driver

        return await Driver(self, spec, turn).run()

    @abstractmethod
    def _launch(self, setting: Setting) -> Launch: ...

    def _to_store(self, files: dict[str, bytes], spare_folder: Path) -> dict[str, bytes]:
        """Its session's files, as they are best stored."""
        return files

    def _check(self) -> None:
        super()._check()
        _ = self._installed
        if not (self._key_function or self._credentials()) and self._address() in _ADDRESSES.values():
            raise InvalidInput(
                f"Its model needs a key. Set {WIRES[self.provider].provider.upper()}_API_KEY, or pass api_key=."
            )
        from perdure.consumers.harnesses.programs import driver  # noqa: F401  (before processes are forked)

    def _address(self) -> str:
        provider = WIRES[self.provider].provider
        return self._base_url or settings.read(f"{provider.upper()}_BASE_URL") or _ADDRESSES[provider]

    def _credentials(self, given: str | None = None) -> dict[str, str]:
        given = given or self._api_key
        if self.provider == "anthropic" and (key := given or settings.read("ANTHROPIC_API_KEY")):
            return {"x-api-key": key}
        token = given or settings.read("ANTHROPIC_AUTH_TOKEN" if self.provider == "anthropic" else "OPENAI_API_KEY")
        return {"authorization": f"Bearer {token}"} if token else {}

    @functools.cached_property
    def _installed(self) -> tuple[list[str], list[str]]:
        """The command that starts it, and the host's paths that a container must be shown for that."""
        if (found := shutil.which(self._program)) is None:
            raise MissingRequirement(
                f"There is no program {self._program!r} here. "
                f"Run `npm install --global {self._traits.package}`, or pass program=."
            )
        program = Path(found).resolve()
        with program.open("rb") as file:
            first_line = file.readline(200)
        if not (first_line.startswith(b"#!") and b"node" in first_line):
            return [str(program)], [str(program)]
        if (found := shutil.which("node")) is None:
            raise MissingRequirement(f"{self._program} needs Node.js, and there is no node on PATH.")
        node = Path(found).resolve()
        packages = next((each for each in reversed(program.parents) if each.name == "node_modules"), program.parent)
        conda_libraries = [node.parents[1] / "lib"] * (node.parents[1] / "conda-meta").is_dir()
        return [str(node), str(program)], [str(path) for path in (node, *conda_libraries, packages)]
