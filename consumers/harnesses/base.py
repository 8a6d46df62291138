"""The options and the values that every harness shares."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict, Unpack

from perdure.consumers.definitions.base_agent import BaseAgent, Tools
from perdure.consumers.definitions.builtin_tools import Builtins
from perdure.consumers.definitions.hooks import Hooks
from perdure.consumers.definitions.prices import Prices
from perdure.consumers.definitions.retry import Retry
from perdure.consumers.definitions.tool import AnyTool, Tool
from perdure.consumers.workspaces.base import Workspace
from perdure.state.common import checks
from perdure.state.common.checks import Duration
from perdure.state.common.errors import InvalidInput
from perdure.state.model.documents import Document, name_of
from perdure.state.model.exchanges import ToolCall
from perdure.state.model.prompts import File
from perdure.state.model.usage import Budget, Usage

Replay = Literal["safe", "never"]

VOUCHED = "vouched for"
UNLISTED_TOOL = "unlisted_tool"
"""Asks for the approval of an own tool whose name was not known when the app was defined."""
# The files in a wrapped agent's history. What is kept is more than a provider takes in one request. Many go at once,
# since that may cost the prompt cache.
MOST_FILE_BYTES, KEPT_FILE_BYTES = 72 << 20, 48 << 20


@dataclass(frozen=True)
class Response:
    """A model's response. `data` is any JSON data that the harness needs in order to go on from it.

    Pass the provider's `finish_reason`, or None if its stream had none, and the response is judged as an `Agent`'s is.
    Without it, the harness vouches for the response.
    """

    text: str = ""
    calls: Sequence[ToolCall] = ()
    thinking: str = ""
    usage: Usage = field(default_factory=Usage)
    data: Any = None
    finish_reason: str | None = VOUCHED
    model: str | None = field(default=None, kw_only=True)
    """The name by which a `usage` with no cost is priced. It is not needed if `prices=` has only one model."""
    verdict: Literal["whole", "paused", "cut", "empty"] = field(default="whole", kw_only=True)
    """Set in what `turn.request` gives. Send a `paused` response back, so that the model goes on."""


@dataclass(frozen=True)
class Result:
    """How a call ended. `text` and `files` are for the model. The text is an excerpt of a long `value`."""

    text: str
    ok: bool = True
    value: Any = None
    files: tuple[File, ...] = ()


@dataclass(frozen=True)
class ToolSpec:
    """One of perdure's tools, for the harness to offer to its model."""

    name: str
    description: str
    schema: dict[str, Any]


class HarnessOptions(TypedDict, total=False):
    """From `tools` on they are as for `Agent`. `timeout` is that of each request and call."""

    replay: Mapping[str, Replay]
    """The policies of the harness's own tools, by name, with '*' for the rest."""
    on_uncertain: Literal["hold", "report"]
    """For its own tools."""
    approve: Iterable[str]
    """The harness's own tools that need approval."""
    docs: Iterable[Document | str]
    """The documents that its own code and its own tools may edit."""
    tools: Tools
    workspace: Workspace | None
    builtins: Builtins
    description: str | None
    max_turns: int
    queue: str | None
    retry: Retry | None
    timeout: Duration
    budget: Budget | None
    prices: Prices | None
    hooks: Hooks | None


class BaseHarness(BaseAgent):
    """A harness's options, which are all that its operations need of it."""

    def __init__(self, name: str, **options: Unpack[HarnessOptions]) -> None:
        checks.known_names(options, HarnessOptions, f"{type(self).__name__} has no option")
        shared: dict[str, Any] = dict(options)
        replay, self.on_uncertain = shared.pop("replay", {}), shared.pop("on_uncertain", "hold")
        approve, docs = shared.pop("approve", ()), shared.pop("docs", ())
        super().__init__(name, **shared)
        if not isinstance(replay, Mapping):
            raise InvalidInput(
                f"replay= of {name} is {checks.brief(replay)}: pass a mapping, such as {{'search': 'safe'}}."
            )
        self.replay: dict[str, Replay] = dict(replay)
        for tool, policy in self.replay.items():
            checks.choice(policy, f"The policy of {checks.brief(tool)} in replay= of {name}", ("safe", "never"))
        checks.choice(self.on_uncertain, f"on_uncertain= of {name}", ("hold", "report"))
        self.approve = frozenset(checks.several(approve, f"approve= of {name}"))
        self.docs = {name_of(doc): doc for doc in checks.several(docs, f"docs= of {name}", most=64)}
        if twice := self.tools.keys() & {*self.approve, *self.replay}:
            raise InvalidInput(f"{min(twice)} is in tools= of {name}, so give it its policy with @tool(...).")
        self._approvals = {tool: approval_of(tool) for tool in self.approve}
        if self.hooks.before_model or self.hooks.after_model:
            raise InvalidInput(f"{name} makes its own requests, so it takes no before_model or after_model hook.")

    def _adopt(self, own_tools: Sequence[str], listed_in_full: bool) -> None:
        """Check the options against a wrapped agent's tools. Any of those may ask for approval as it runs."""
        if listed_in_full and (unknown := {*self.replay, *self.approve} - {"*", *own_tools}):
            raise InvalidInput(
                f"The agent of {self.name} has no tool {min(unknown)!r}. It has: {', '.join(own_tools) or 'none'}."
            )
        if twice := self.tools.keys() & set(own_tools):
            raise InvalidInput(f"{self.name} has two tools named {min(twice)}: rename one.")
        self._approvals |= {tool: approval_of(tool) for tool in own_tools if checks.is_name(tool)}


def approval_of(name: str) -> AnyTool:
    """A step that only asks, since the call itself can be made only inside the harness."""

    async def approved(**arguments: Any) -> str:
        return "Approved."

    return Tool(approved, name=name, replay="safe", approval=True)
