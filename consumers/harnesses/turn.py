"""The protocol behind every harness: `Harness.run` is given a `Turn`, whose operations make its work durable."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from perdure.consumers.definitions.base_agent import BaseAgent
from perdure.consumers.definitions.context import Context
from perdure.consumers.harnesses.base import BaseHarness, Replay, Response, Result, ToolSpec
from perdure.consumers.llm.repair import plain
from perdure.consumers.workspaces.base import Files
from perdure.state.common.errors import InvalidInput
from perdure.state.model import prompts
from perdure.state.model.exchanges import Message, ToolCall
from perdure.state.model.history import History

if TYPE_CHECKING:
    from perdure.consumers.harnesses.operations import HarnessOperations


class Turn:
    """One run of a harness. An operation that has ended is answered from the journal when the run comes to it again."""

    ctx: Context
    """With `ctx.step`, `ctx.sleep`, `ctx.wait_for` and `ctx.call`, as in a safe tool."""
    prompt: str
    files: tuple[prompts.File, ...]
    """The files attached to the prompt."""
    tools: list[ToolSpec]

    def __init__(self, harness: BaseAgent, context: Context, history: History, operations: "HarnessOperations") -> None:
        self.ctx, self._history, self.__perdure__ = context, history, operations
        self.prompt, self.files = prompts.text_of(operations.input), prompts.files_of(operations.input)
        self.tools = [
            ToolSpec(name, tool.signature.description, tool.signature.json_schema)
            for name, tool in harness.tools.items()
        ]

    @property
    def history(self) -> list[Message]:
        """The session's conversation before this run, repaired so that a provider accepts it."""
        earlier = (each for each in self._history.started.values() if each.taken and each.run != self.ctx.run_id)
        return plain.messages(earlier)

    @property
    def state(self) -> dict[str, bytes]:
        """The harness's own files in this session. Edits are stored with the next request, call or answer."""
        return self.__perdure__.stores.state

    @property
    def workspace(self) -> Files:
        """Edit it inside a `call`, with which the edits are stored."""
        if (files := self.__perdure__.stores.files) is None:
            raise InvalidInput("turn.workspace needs a harness with a workspace=.")
        return files

    async def request(self, function: Callable[[], Awaitable[Response]]) -> Response:
        """Make the run's next model request. What may pass is retried, and any other failure raises `ToolError`.

        That is a `ContextExceeded` if the conversation is too long.
        """
        return await self.__perdure__.request(partial(self.__perdure__.priced, function), ordered=True)

    async def call(
        self, call: ToolCall, function: Callable[[], Awaitable[Any]] | None = None, *, replay: Replay = "never"
    ) -> Result:
        """Make one of a response's calls: with `function` if the tool is the harness's own, or else as perdure's.

        The harness's `replay=` overrides `replay`.
        """
        return await self.__perdure__.make(call, function, replay, ordered=True)

    def emit(self, text: str, *, thinking: bool = False) -> None:
        """Inside a request: more of the model's text, for live readers."""
        self.__perdure__.emit(text, "thinking" if thinking else "text")


class Harness(BaseHarness, ABC):
    """An agent with a loop of its own. A subclass implements `run`."""

    @abstractmethod
    async def run(self, turn: Turn) -> Any:
        """Answer `turn.prompt`. After a wait or a crash it is entered again from its top."""
