"""An MCP server's tools as an agent's. The SDK is an extra, and is imported when a worker starts."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from perdure.consumers.definitions import callables
from perdure.consumers.definitions.context import Context
from perdure.consumers.definitions.signature import BadArguments, Signature
from perdure.consumers.definitions.tool import Tool, ToolOptions
from perdure.state.common import checks, redaction
from perdure.state.common.errors import InvalidInput

if TYPE_CHECKING:
    from perdure.consumers.mcp.client import Client

log = logging.getLogger("perdure.worker")

_MORE_ARGUMENTS = ("additionalProperties", "patternProperties", "$ref", "allOf", "anyOf", "oneOf", "if")

HeadersFunction = Callable[[Context], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]
Listing = list[dict[str, Any]]
"""Each tool's `name`, `description` and `schema`, and the malformed parts that were `left_out` of the schema."""


class MCPServer:
    """Put it in an agent's `tools=`. Each of its tools is offered as NAME_TOOL, and is `never` by default.

    Args:
        command: A server on stdio, as a program and its arguments. It gets `env`, and PATH, HOME and the like.
        url: A server on streamable HTTP, which is sent `headers`.
        headers: A mapping, or a function of the context, sync or async, which is asked before every call.
            To list the tools, it is asked with a context whose `principal` is None.
        tools: Only these of its tools.
        options: `@tool`'s options by the server's name for the tool, with '*' for all.
    """

    def __init__(
        self,
        name: str,
        *,
        command: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | HeadersFunction | None = None,
        tools: Sequence[str] | None = None,
        options: Mapping[str, ToolOptions] | None = None,
    ) -> None:
        self.name = checks.name(name, "The MCP server's name")
        if bool(command) == bool(url):
            raise InvalidInput(f"The MCP server {name} needs either command= or url=.")
        if callable(headers):
            if command:
                raise InvalidInput(f"The MCP server {name} is on stdio, which has no headers=: pass env=, or url=.")
            callables.check_takes(headers, ("ctx",), f"headers= of {name}")
            callables.hide_bound(headers)
        given = headers if callable(headers) else _mapping(headers, f"headers= of {name}", "or a function of ctx")
        variables = _mapping(env, f"env= of {name}", "of variables")
        for values in (variables, {} if callable(given) else given):
            redaction.hide([value for key, value in values.items() if redaction.is_secret_name(key)])
        policies = _mapping(options, f"options= of {name}", "from a tool's name to its options")
        for tool, policy in policies.items():  # now, since the server may be down when the worker starts
            what = f"options= of {name} for {tool}"
            checks.known_names(_mapping(policy, what, "of @tool's options"), ToolOptions, f"{what} has no option")
        self.__perdure__ = ServerSetup(
            self.name,
            [str(part) for part in checks.several(command, f"command= of {name}")] if command else None,
            variables,
            url or "",
            given,
            None if tools is None else checks.several(tools, f"tools= of {name}"),
            policies,
        )

    def __repr__(self) -> str:
        return f"<MCPServer {self.name}>"


def _mapping(value: object, what: str, hint: str) -> dict[str, Any]:
    if not isinstance(value, Mapping | None):
        raise InvalidInput(f"{what} is {type(value).__name__}: pass a mapping {hint}.")
    return dict(value or {})


class MCPTool(Tool[..., Any]):
    """One of a server's tools."""

    origin: str
    """Its server and its name there, for errors."""


@dataclass(eq=False, repr=False)
class ServerSetup:
    """The engine's interface to a server."""

    name: str
    command: list[str] | None
    _env: dict[str, str]
    _url: str
    _headers: dict[str, str] | HeadersFunction
    _only: list[str] | None
    _options: dict[str, ToolOptions]
    _clients: dict[asyncio.AbstractEventLoop, "Client"] = field(default_factory=dict)

    def queues(self) -> list[str]:
        """Those that its tools and their compensations use, which a worker serves before it knows the tools."""
        policies = self._options.values()
        named = [(each.get("queue"), getattr(each.get("compensate"), "queue", None)) for each in policies]
        return [queue for pair in named for queue in pair if queue]

    async def list_tools(self, deps: Callable[[], Any]) -> Listing | str:
        """The listing, or why there is none for now. Raises `InvalidInput` if waiting cannot help."""
        client = self.client()
        from perdure.consumers.mcp.listing import Unlisted

        try:
            listing = await client.list_tools(_ListingContext(deps))
        except Unlisted as why:
            return str(why)
        for each in self._offered(listing):
            if each["left_out"]:
                log.warning(
                    "The tool %r of the MCP server %s has a malformed schema, so it is offered without %.500r",
                    each["name"],
                    self.name,
                    each["left_out"],
                )
        return listing

    def tools(self, listing: Listing) -> list[MCPTool]:
        names = [each["name"] for each in listing]
        if unknown := [name for name in (*(self._only or ()), *self._options) if name not in (*names, "*")]:
            raise InvalidInput(
                f"The MCP server {self.name} has no tool {unknown[0]!r}. It has: {', '.join(names) or 'none'}."
            )
        return [self._as_tool(each) for each in self._offered(listing)]

    def client(self) -> "Client":
        """The running event loop's own."""
        if (loop := asyncio.get_running_loop()) not in self._clients:
            try:
                from perdure.consumers.mcp.client import Client

                self._clients[loop] = Client(self.name, self.command, self._env, self._url, self._headers)
            except ImportError:
                raise InvalidInput(
                    f"The MCP server {self.name} needs the SDK: install perdure with its 'mcp' extra."
                ) from None
            except InvalidInput as error:
                raise InvalidInput(f"The tools of the MCP server {self.name} could not be listed: {error}.") from None
        return self._clients[loop]

    async def close(self) -> None:
        if client := self._clients.pop(asyncio.get_running_loop(), None):
            await client.close()

    def _offered(self, listing: Listing) -> Listing:
        return [each for each in listing if self._only is None or each["name"] in self._only]

    def _as_tool(self, listed: dict[str, Any]) -> MCPTool:
        from perdure.consumers.mcp.client import Call

        async def call(ctx: Context, arguments: dict[str, Any]) -> Any:
            made = Call(listed["name"], arguments, ctx.idempotency_key, tool.timeout, ctx.output, ctx)
            return await self.client().call(made)

        name = re.sub(r"[^A-Za-z0-9_-]", "_", f"{self.name}_{listed['name']}")[:64]
        options: Any = {"name": name, **self._options.get("*", {}), **self._options.get(listed["name"], {})}
        tool = MCPTool(call, **options)
        tool.origin = f"{listed['name']!r} of the MCP server {self.name}"
        tool.signature = _SchemaSignature(listed)
        if any(map(callable, self._options.get("*", {}).values())):
            tool.signature.names = None  # a function for all tools may name an argument that only some have
        return tool


class _ListingContext:
    """Stands for the context in `headers=` when the tools are listed, which is for no user and no run."""

    principal = tenant = run_id = session_id = None

    def __init__(self, deps: Callable[[], Any]) -> None:
        self._deps = deps
        self.metadata: dict[str, Any] = {}

    @property
    def deps(self) -> Any:
        return self._deps()


class _SchemaSignature(Signature):
    def __init__(self, listed: dict[str, Any]) -> None:
        from perdure.consumers.mcp.arguments import Checker

        self.description, self.json_schema = listed["description"] or "", listed["schema"]
        properties = self.json_schema.get("properties", {})
        self.omitted = {name: each.get("default") for name, each in properties.items()}
        is_open = not properties or any(self.json_schema.get(each, False) is not False for each in _MORE_ARGUMENTS)
        self.context_parameter, self.names = "ctx", None if is_open else tuple(properties)
        self._checker = Checker(self.json_schema, is_whole=not listed["left_out"])

    def validate(self, arguments: Any) -> dict[str, Any]:
        if problem := self._checker.problem(arguments):
            raise BadArguments(problem)
        return dict(arguments)

    def arrange(self, values: dict[str, Any], context: Context | None) -> tuple[list[Any], dict[str, Any]]:
        return [context, values], {}  # by position, because a server's argument may have any name
