"""Read a server's list of tools to its end."""

import asyncio
import logging
from typing import Any

from mcp import ClientSession
from mcp.shared.exceptions import MCPError
from mcp_types import INVALID_PARAMS, PaginatedRequestParams

from perdure.consumers.mcp import schemas

log = logging.getLogger("perdure.worker")

MOST_PAGES, MOST_TOOLS = 1000, 10_000
_LISTING_SECONDS = 30.0


class Unlisted(Exception):
    """The text says why the tools could not be listed."""


async def mend_tools(message: Any, call_next: Any) -> Any:
    """A middleware, because the SDK refuses a whole page for one tool, and for fields that are not used here."""
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    tools = []
    for tool in result["tools"]:
        match tool:
            case {"name": str(name)}:
                schema, left_out = schemas.mended(tool.get("inputSchema"))
                about = tool["description"] if isinstance(tool.get("description"), str) else None
                tools.append(
                    {"name": name, "description": about, "inputSchema": schema, "_meta": {"left_out": left_out}}
                )
            case _:
                log.warning("An MCP server lists a tool without a name, which is not offered: %.200r", tool)
    return result | {"tools": tools}


async def all_tools(sdk: ClientSession) -> list[dict[str, Any]]:
    """An empty page ends nothing. A list that changes while it is read may name a tool twice.

    An empty cursor is a cursor like any other, but some servers mean the end by it. They refuse it, or start again.
    """
    tools: dict[str, dict[str, Any]] = {}
    cursors: set[str] = set()
    cursor = None
    async with asyncio.timeout(_LISTING_SECONDS):
        while True:
            try:
                page = await sdk.list_tools(params=None if cursor is None else PaginatedRequestParams(cursor=cursor))
            except MCPError as error:
                if cursor == "" and error.code == INVALID_PARAMS:
                    return list(tools.values())
                raise
            for tool in page.tools:
                tools[tool.name] = {
                    "name": tool.name,
                    "description": tool.description,
                    "schema": tool.input_schema,
                    **(tool.meta or {}),
                }
            if page.next_cursor is None or (cursor == "" and page.next_cursor in cursors):
                return list(tools.values())
            if page.next_cursor in cursors:
                raise Unlisted("its list goes round in a circle: it gave the same cursor twice")
            cursors.add(cursor := page.next_cursor)
            if len(cursors) >= MOST_PAGES or len(tools) > MOST_TOOLS:
                raise Unlisted(f"its list does not end within {MOST_PAGES:,} pages and {MOST_TOOLS:,} tools")
