"""The client of MCP servers. Its modules need the `mcp` extra, so they are imported when a server is first used."""
