"""How a program is described to the code that starts and drives it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from perdure.consumers.harnesses.programs import console
from perdure.consumers.harnesses.programs.wires import Wire
from perdure.consumers.workspaces.base import Workspace
from perdure.state.model.trees import Tree


@dataclass(frozen=True)
class Traits:
    """The fixed facts about one program."""

    command: str
    package: str
    transcripts: tuple[str, ...]
    """Patterns of the files in its home folder that are its session."""
    result_line: str | None
    """A pattern of the transcript's line with a call's result, with ID for its id. None if that is never late."""
    readers: tuple[str, ...]
    """Its tools that change nothing."""
    prefix: str
    """The text that it puts before the names of perdure's tools."""
    summary_prompts: tuple[str, ...] = ()
    """Words that identify a request for a summary, if that offers tools as the conversation's requests do."""
    follow: console.Follow = console.follow
    shell: str | None = None
    """Its tool for commands, if a quick one's file may be gone before it is read. Live readers then get the result."""
    output_files: str = "*"
    """A pattern of the files in `live_output.FOLDER` that hold commands' output."""
    commands_span_calls: bool = False
    """Whether a call may return while its command runs, for later calls to wait for."""


@dataclass(frozen=True)
class Setting:
    """The environment that a program starts in. Paths are as the program sees them."""

    home: str
    url: str
    """The gateway's. Its MCP server is at /mcp."""
    resume: bool


@dataclass
class Launch:
    """How to start a program. The prompt is its standard input."""

    arguments: list[str]
    env: dict[str, str]
    home: dict[str, str] = field(default_factory=dict)
    """Files to write in its home folder. Those that start with #! are executable."""


@dataclass(frozen=True, repr=False)
class ProgramSpec:
    """One configured program on this machine."""

    traits: Traits
    workspace: Workspace
    provider: str
    wire: Wire
    address: str
    credentials: dict[str, str]
    locate: Callable[[], tuple[list[str], list[str]]]
    home: Tree
    env: Callable[[], dict[str, str]]
    launch: Callable[[Setting], Launch]
    to_store: Callable[[dict[str, bytes], Path], dict[str, bytes]]
    require_finish_reason: bool
