"""A shop, made with the official SDK for Python. Arguments: `stdio`, or `sessions` or `stateless` and a port."""

import os
import sys
import threading
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp_types import CallToolResult, InputRequiredResult
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import Field
from starlette.datastructures import Headers
from starlette.responses import Response

from support import ledger

server = MCPServer("shop", log_level="WARNING")


@server.tool()
async def pay(ctx: Context, order: str, gate: str = "") -> str:
    key = ctx.request_context.meta["perdure/idempotencyKey"]
    ledger.write(order, key=key, authorization=(ctx.headers or {}).get("authorization"))
    if gate:
        await ctx.report_progress(1, 2, "Asking the bank")
        await ledger.await_gate(gate)
    return f"paid {order}"


@server.tool()
async def stall(blocking: bool) -> None:
    ledger.write("stalled")
    threading.Event().wait() if blocking else await ledger.await_gate("never")


@server.tool()
def report() -> CallToolResult:
    content = [
        {"type": "text", "text": "Sales are up."},
        {"type": "image", "data": os.environ["CHART"], "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "shop://notes", "text": "Mostly umbrellas."}},
        {"type": "resource_link", "uri": "shop://sales.csv", "name": "sales"},
    ]
    return CallToolResult.model_validate({"content": content, "structuredContent": {"total": 4711}})


@server.tool()
def ship(ctx: Context, region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    ledger.write("shipped")
    return ctx.headers["mcp-param-region"]


@server.tool()
def count(ctx: Context, to: int) -> str | InputRequiredResult:
    so_far = (ctx.request_state or "") + "I"
    return so_far if len(so_far) == to else InputRequiredResult(request_state=so_far)


def with_sessions(app):
    """The SDK has sessions only in the protocol's versions from before 2026."""

    async def serve(scope, receive, send):
        is_new = (
            scope["type"] == "http" and Headers(scope=scope).get("mcp-protocol-version") in MODERN_PROTOCOL_VERSIONS
        )
        await (Response(status_code=400) if is_new else app)(scope, receive, send)

    return serve


if __name__ == "__main__":
    if sys.argv[1] == "stdio":
        server.run()
    else:
        app = server.streamable_http_app()
        app = with_sessions(app) if sys.argv[1] == "sessions" else app
        uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="warning")
