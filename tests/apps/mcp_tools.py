"""An MCP server, on stdio or, given a port, on HTTP."""

import os
import sys

from mcp.server.mcpserver import MCPServer

from support import ledger

server = MCPServer("shop")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def refuse() -> str:
    raise ValueError("no")


@server.tool()
def die_once() -> str:
    ledger.write("called", secret=os.environ.get("OPENAI_API_KEY"))
    if ledger.count() == 1:
        os._exit(1)
    return "survived"


if __name__ == "__main__":
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
