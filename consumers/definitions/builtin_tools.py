"""The tools that `builtins=True` gives an agent."""

import codecs
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any

from pydantic import PositiveFloat, PositiveInt
from pydantic_core import SchemaError, SchemaValidator, core_schema

from perdure.consumers.definitions.context import Context
from perdure.consumers.definitions.tool import AnyTool, Tool, ToolOptions
from perdure.consumers.errors import ToolError, Transient
from perdure.consumers.workspaces.base import Files, PathInfo, Workspace
from perdure.consumers.workspaces.remote.files import RemoteFiles
from perdure.consumers.workspaces.remote.operations import Unreachable
from perdure.state.common import checks, codec
from perdure.state.common.checks import brief
from perdure.state.common.errors import InvalidInput
from perdure.state.model.attachments import EXCERPT_CHARS

Builtins = bool | Mapping[str, ToolOptions | bool]

_ROOM = EXCERPT_CHARS - 200  # so that a result is never cut in its middle
_MATCH_CHARS = 300
_SPARE_SECONDS = 120.0
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def read(ctx: Context, path: str, offset: PositiveInt = 1, limit: PositiveInt = 2000) -> str:
    """Read a text file.

    Args:
        path: Relative to the workspace's root.
        offset: The number of the first line to give.
        limit: The most lines to give.
    """
    lines = _Text(ctx.workspace.read(path), path).lines()
    if offset > max(len(lines), 1):
        raise ToolError(f"{brief(path)} has only {len(lines):,} lines.")
    shown = list(_fitting(iter(lines[offset - 1 : offset - 1 + limit])))
    text, following = codec.well_formed("".join(shown)), offset + len(shown)
    if following > len(lines):
        return text
    return f"{text}[The file has {len(lines):,} lines. Read on with offset={following}.]"


def write(ctx: Context, path: str, content: str) -> str:
    """Make or replace a file, with any folders above it."""
    ctx.workspace.write(path, content)
    return f"Wrote {path}."


def edit(ctx: Context, path: str, old: str, new: str, replace_all: bool = False) -> str:
    """Replace text in a file.

    Args:
        old: The exact text to replace. It must occur once, unless replace_all is set.
    """
    with _retried_if_unreachable():
        file = _Text(ctx.workspace.read(path), path)
    if "\r\n" in file.text and "\r" not in old + new and file.text.count("\n") == file.text.count("\r\n"):
        old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")  # models write plain line feeds
    if not old or not (count := file.text.count(old)):
        raise ToolError(f"{brief(path)} does not have the old text. Read the file, and copy the text exactly.")
    if count > 1 and not replace_all:
        raise ToolError(f"{brief(path)} has the old text {count:,} times. Give more of it, or set replace_all.")
    if count * len(new) > codec.MAX_RESULT_BYTES:
        raise ToolError("That would make the file too large.")
    with _retried_if_unreachable():
        ctx.workspace.write(path, file.encoded(file.text.replace(old, codec.well_formed(new))))
    return f"Replaced {count:,} in {path}."


def list_files(ctx: Context, path: str = ".", depth: PositiveInt = 2) -> str:
    """List a folder. Folders end in / and links in @.

    Args:
        depth: How many levels to show.
    """
    found = _walk(ctx.workspace, path, depth)
    deepest = min((each.path.count("/") for each in found), default=0) + depth
    marks = {"folder": "/", "link": "@", "file": ""}
    shown = (each for each in found if each.path.count("/") < deepest and not _in_git(each.path))
    return _listing((f"{each.path}{marks[each.kind]}\n" for each in shown), "The folder is empty.")


def search(ctx: Context, pattern: str, path: str = ".", glob: str = "*") -> str:
    """Find lines in text files.

    Args:
        pattern: A regular expression, with no look-around or back-references. Start it with (?i) to ignore case.
        path: A file or a folder.
        glob: Only the files whose name or path matches, such as *.py.
    """
    try:
        # This engine takes linear time, whatever the pattern. Python's could hold the worker for ever.
        matches = SchemaValidator(core_schema.str_schema(pattern=codec.well_formed(pattern), regex_engine="rust-regex"))
    except SchemaError as error:
        raise ToolError(f"The pattern is not valid: {str(error).rpartition('error: ')[2][:200]}") from None
    return _listing(_matching(ctx.workspace, matches, path, glob), "Nothing matches.")


async def bash(ctx: Context, command: str, timeout: PositiveFloat | None = None) -> str:
    """Run a bash command in the workspace's root. Files last from call to call, and nothing else does.

    Args:
        timeout: In seconds.
    """
    seconds = timeout and min(timeout, checks.MAX_SECONDS)
    with _retried_if_unreachable():
        result = await ctx.workspace.run(command, timeout=seconds, on_output=ctx.output)
    if result.exit_code == 0:
        return result.output or "[No output.]"
    ending = f"[The command was stopped: {result.stopped}.]" if result.stopped else f"[Exit code {result.exit_code}.]"
    return "\n".join(filter(None, [result.output.removesuffix("\n"), ending]))


_FUNCTIONS: dict[str, Any] = {
    "read": read,
    "write": write,
    "edit": edit,
    "list": list_files,
    "search": search,
    "bash": bash,
}


def tools_for(workspace: Workspace | None, chosen: object, agent: str) -> list[AnyTool]:
    if chosen is False:
        return []
    if workspace is None:
        raise InvalidInput(f"{agent} has builtins= and no workspace: add workspace=Virtual(), Sandbox() or Local(...).")
    given: Any = {} if chosen is True else chosen
    if not isinstance(given, Mapping) or not all(isinstance(each, Mapping | bool) for each in given.values()):
        raise InvalidInput(f"builtins= of {agent} is {brief(chosen)}: pass True, or {{'bash': {{'approval': True}}}}.")
    for name in given:
        checks.choice(name, f"A name in builtins= of {agent}", tuple(_FUNCTIONS))
    # If the files commit with the step, an interrupted call has changed nothing.
    unsafe = {"bash"} if workspace.__perdure__.journaled else {"bash", "edit"}
    tools = []
    for name, function in _FUNCTIONS.items():
        if (own := given.get(name, True)) is not False:
            seconds = workspace.timeout + _SPARE_SECONDS + workspace.__perdure__.setup_seconds * (name == "bash")
            options: Any = {"name": name, "workspace": True, "timeout": min(seconds, checks.MAX_SECONDS)}
            options |= (
                {"replay": "safe"} if workspace.__perdure__.sealed or name not in unsafe else {"on_uncertain": "report"}
            )
            tools.append(Tool(function, **options | ({} if own is True else dict(own))))
    return tools


class _Text:
    """Bytes that are not valid in the file's encoding pass through an edit unchanged."""

    def __init__(self, data: bytes, path: str) -> None:
        self._mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
        self._encoding = _MARKS.get(self._mark, "utf-8")
        self._errors = "surrogateescape" if self._encoding == "utf-8" else "strict"
        try:
            self.text = data[len(self._mark) :].decode(self._encoding, self._errors)
        except UnicodeDecodeError:
            self.text = "\0"
        if "\0" in self.text:
            raise ToolError(f"{brief(path)} is not text. It has {len(data):,} bytes.")

    def lines(self) -> list[str]:
        *ended, last = self.text.split("\n")
        return [line + "\n" for line in ended] + [last] * bool(last)

    def encoded(self, text: str) -> bytes:
        return self._mark + text.encode(self._encoding, self._errors)


def _matching(files: Files, matches: SchemaValidator, path: str, glob: str) -> Iterator[str]:
    def is_named(found: str) -> bool:
        return fnmatchcase(found.rpartition("/")[2], glob) or fnmatchcase(found, glob.replace("**/", "*"))

    chosen = (each for each in _walk(files, path) if each.kind == "file" and not _in_git(each.path))
    for found, data in _contents(files, (each for each in chosen if is_named(each.path))):
        try:
            lines = codec.well_formed(_Text(data, found).text).split("\n")
        except ToolError:
            continue
        for number, line in enumerate(lines, 1):
            if matches.isinstance_python(line := line.removesuffix("\r")):
                yield f"{found}:{number}:{line[:_MATCH_CHARS]}\n"


def _walk(files: Files, path: str, depth: int | None = None) -> list[PathInfo]:
    """A remote sandbox does not send what would be left out anyway."""
    return files.survey(path, depth, closed=".git") if isinstance(files, RemoteFiles) else files.walk(path)


def _contents(files: Files, chosen: Iterable[PathInfo]) -> Iterator[tuple[str, bytes]]:
    if isinstance(files, RemoteFiles):
        yield from files.read_all(chosen)
        return
    for each in chosen:
        with suppress(ToolError):
            yield each.path, files.read(each.path)


@contextmanager
def _retried_if_unreachable() -> Iterator[None]:
    """These tools have no other effect. A user's tool may have, so a remote sandbox cannot raise `Transient` itself."""
    try:
        yield
    except Unreachable as error:
        raise Transient(str(error)) from None


def _in_git(path: str) -> bool:
    return "/.git/" in f"/{path}"


def _fitting(lines: Iterator[str]) -> Iterator[str]:
    """As many lines as a model is shown whole, and at least a part of the first."""
    room = _ROOM
    for line in lines:
        if len(line) > room:
            yield from [f"{line[:room]}[... the rest of this line is left out]\n"] * (room == _ROOM)
            return
        room -= len(line)
        yield line


def _listing(lines: Iterator[str], if_empty: str) -> str:
    found = list(islice(lines, 501))
    shown = list(_fitting(iter(found[:500])))
    return (
        codec.well_formed("".join(shown) + "[There are more. Narrow it down.]" * (len(shown) < len(found))) or if_empty
    )
