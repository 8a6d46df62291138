"""An agent of the Claude Agent SDK as a harness. The library stays in the worker, and its program in the workspace."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from perdure.consumers.harnesses.base import HarnessOptions
from perdure.consumers.harnesses.programs.api_keys import KeyFunction
from perdure.consumers.harnesses.programs.builtin import CLAUDE, ClaudeCode
from perdure.consumers.harnesses.programs.spec import Launch, ProgramSpec, Setting
from perdure.consumers.harnesses.programs.wires import STAND_IN
from perdure.consumers.harnesses.turn import Turn
from perdure.consumers.workspaces.base import Environment, environment
from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput
from perdure.state.model.usage import Budget

if TYPE_CHECKING:
    from claude_agent_sdk import ClaudeAgentOptions


class ClaudeAgentSDK(ClaudeCode):
    """Its in-process tools, hooks and `can_use_tool` run in the worker. The other arguments are as for `ClaudeCode`.

    Args:
        options: The SDK's `ClaudeAgentOptions`. One that cannot be honoured is refused by name.
    """

    _traits = replace(CLAUDE, readers=(*CLAUDE.readers, "StructuredOutput"))

    def __init__(
        self,
        name: str,
        options: "ClaudeAgentOptions | None" = None,
        *,
        base_url: str | None = None,
        api_key: str | KeyFunction | None = None,
        env: Environment = (),
        home: Mapping[str, str | bytes] | None = None,
        require_finish_reason: bool = True,
        **shared: Unpack[HarnessOptions],
    ) -> None:
        try:
            from claude_agent_sdk import ClaudeAgentOptions

            from perdure.consumers.harnesses.programs import sdk_options
        except ImportError as error:
            raise InvalidInput(
                f"ClaudeAgentSDK needs its library: install perdure with its 'claude-agent-sdk' extra ({error})."
            ) from None
        checks.known_names(shared, HarnessOptions, "ClaudeAgentSDK has no option")
        self._options = options = ClaudeAgentOptions() if options is None else options
        if not isinstance(options, ClaudeAgentOptions):
            raise InvalidInput(
                f"The options of {name} are of the type {type(options).__name__}: pass ClaudeAgentOptions."
            )
        own_env = environment(options.env, f"The option env of {name}")()
        key, self._token, address = (own_env.pop(each, None) for each in sdk_options.FOR_THE_GATEWAY)
        self._own_env = own_env
        # Its in-process tools are an app's own effects, which a person should settle.
        given: Any = {"on_uncertain": "hold", **shared, **_limits(options, shared, name)}
        super().__init__(
            name,
            f"anthropic:{options.model}" if options.model else None,
            base_url=base_url or address,
            api_key=api_key or key or None,
            program=options.cli_path or sdk_options.bundled_program(),
            env=env,
            home=home,
            require_finish_reason=require_finish_reason,
            **given,
        )
        ours = [self._traits.prefix + tool for tool in (*self.tools, STAND_IN)]
        variables = self._shared_launch(Setting("", "", resume=False)).env
        for option, why in sdk_options.refusals(options, self._workspace, self._tools_off(), ours, variables):
            raise InvalidInput(f"ClaudeAgentSDK cannot honour the option {option} of {name}: {why}.")

    def _check(self) -> None:
        from claude_agent_sdk import ClaudeSDKError

        super()._check()
        try:
            self._launch(Setting("", "", resume=False))
        except (ClaudeSDKError, TypeError, ValueError) as error:
            raise InvalidInput(f"The SDK refuses the options of {self.name}: {error}") from None
        from perdure.consumers.harnesses.programs import sdk_driver  # noqa: F401  (before processes are forked)

    def _credentials(self, given: str | None = None) -> dict[str, str]:
        if self._token and not (given or self._api_key):
            return {"authorization": f"Bearer {self._token}"}
        return super()._credentials(given)

    def _launch(self, setting: Setting) -> Launch:
        from claude_agent_sdk import __version__

        from perdure.consumers.harnesses.programs import sdk_options

        options, shared = self._options, self._shared_launch(setting)
        arguments = sdk_options.arguments(options, self._program, self._tools_off(), resume=setting.resume)
        env = {"CLAUDE_CODE_ENTRYPOINT": "sdk-py", "CLAUDE_AGENT_SDK_VERSION": __version__}
        env["CLAUDE_CODE_MCP_AUTO_BACKGROUND_MS"] = "0"  # a slow in-process tool must end inside its step
        env |= {} if options.client_app is None else {"CLAUDE_AGENT_SDK_CLIENT_APP": options.client_app}
        return Launch([*arguments, *shared.arguments], env | shared.env, shared.home)

    async def _drive(self, spec: ProgramSpec, turn: Turn) -> Any:
        from perdure.consumers.harnesses.programs import sdk_options
        from perdure.consumers.harnesses.programs.sdk_driver import SDKDriver

        command, shown = spec.locate()
        located = command, shown + sdk_options.host_paths(self._options)
        spec = replace(spec, locate=lambda: located, env=lambda: self._env() | self._own_env)
        return await SDKDriver(self, spec, turn, self._options).answer()


def _limits(options: "ClaudeAgentOptions", shared: HarnessOptions, name: str) -> HarnessOptions:
    """The harness counts these, so that they hold across restarts."""
    limits: HarnessOptions = {}
    if options.max_turns:
        if "max_turns" in shared:
            raise InvalidInput(f"{name} has max_turns both in its options and as an argument: keep one.")
        limits["max_turns"] = options.max_turns
    if options.max_budget_usd is not None:
        if not isinstance(budget := shared.get("budget") or Budget(), Budget) or budget.cost is not None:
            raise InvalidInput(
                f"{name} has both max_budget_usd and budget=: keep one, or leave cost= out of the Budget."
            )
        limits["budget"] = replace(budget, cost=options.max_budget_usd)
    return limits
