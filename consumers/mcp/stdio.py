"""A server that is a child process, through the SDK's own transport."""

import shutil
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from mcp import StdioServerParameters, stdio_client

from perdure.consumers.mcp.delivery import Dispatcher
from perdure.state.common.errors import InvalidInput


@asynccontextmanager
async def connect(command: list[str], env: Mapping[str, str]) -> AsyncIterator[Dispatcher]:
    parameters = StdioServerParameters(command=command[0], args=command[1:], env=dict(env))
    # A test runner's stand-in for stderr is no file that a process can inherit.
    async with stdio_client(parameters, errlog=sys.__stderr__ or sys.stderr) as streams:
        yield Dispatcher(*streams)


def check_command(command: list[str], env: Mapping[str, str]) -> None:
    if wrong := [name for name, value in env.items() if not isinstance(value, str)]:
        raise InvalidInput(f"its env= must have text for {wrong[0]}")
    if shutil.which(command[0], path=env.get("PATH")) is None:
        raise InvalidInput(f"there is no program {command[0]!r}. Install it, or give its path in command=")
