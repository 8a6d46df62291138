"""Declaring a tool."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Generic, Literal, ParamSpec, TypedDict, TypeVar, Unpack, overload

from perdure.consumers import retry as retries
from perdure.consumers.retry import Retry
from perdure.consumers.signature import Signature
from perdure.state import checks
from perdure.state.checks import Duration
from perdure.state.errors import InvalidInput

P = ParamSpec("P")
R = TypeVar("R")

DEFAULT_TIMEOUT = 300.0


class ToolOptions(TypedDict, total=False):
    name: str | None
    """By default, the function's."""
    replay: Literal["safe", "never"]
    """'safe' if an interrupted call may run again. With 'never', the default, it becomes uncertain."""
    on_uncertain: Literal["hold", "report"]
    """Hold an uncertain call for a person (the default), or tell the model. A task is always held."""
    timeout: Duration
    """Each attempt's deadline: 300 seconds by default."""
    queue: str | None
    retry: Retry | None


class Tool(Generic[P, R]):
    """A function with its policy. Calling it calls the function, with nothing stored."""

    def __init__(self, function: Callable[P, R], **options: Unpack[ToolOptions]) -> None:
        if not callable(function):
            raise InvalidInput(f"A tool must be a function, not {checks.brief(function)}. @tool takes keywords only.")
        if unknown := options.keys() - ToolOptions.__annotations__.keys():
            raise InvalidInput(f"@tool has no option {min(unknown)!r}. Use {', '.join(ToolOptions.__annotations__)}.")
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.name = checks.name(options.get("name") or getattr(function, "__name__", None), "The tool's name")
        self.replay = options.get("replay", "never")
        self.on_uncertain = options.get("on_uncertain", "hold")
        checks.choice(self.replay, f"replay= of {self.name}", ("safe", "never"))
        checks.choice(self.on_uncertain, f"on_uncertain= of {self.name}", ("hold", "report"))
        self.timeout = checks.seconds(
            options.get("timeout", DEFAULT_TIMEOUT), f"timeout= of {self.name}", positive=True
        )
        self.queue = None if options.get("queue") is None else checks.queue(options["queue"])
        self.retry = retries.checked(options.get("retry"))
        self.is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)

    @functools.cached_property
    def signature(self) -> Signature:
        """Built when the tool joins an agent or an app, by when the types that it names are defined."""
        return Signature(self.function, self.name)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<tool {self.name} replay={self.replay}>"


AnyTool = Tool[..., Any]


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a function, sync or async, a tool. Its schema comes from its signature and docstring."""
    if function is None:
        return lambda function: Tool(function, **options)
    return Tool(function, **options)


def by_name(functions: object, what: str) -> dict[str, AnyTool]:
    """Check a list of tools. A plain function counts as a tool with the default policy."""
    tools: dict[str, AnyTool] = {}
    for function in checks.several(functions, what):
        found = function if isinstance(function, Tool) else Tool(function)
        if found.name in tools:
            raise InvalidInput(f"{what} has two tools named {found.name}: rename one, with @tool(name=...).")
        _ = found.signature
        tools[found.name] = found
    return tools
