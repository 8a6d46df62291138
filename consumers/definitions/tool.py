"""Declaring a tool."""

import functools
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any, Generic, Literal, ParamSpec, TypedDict, TypeVar, Unpack, overload

from perdure.consumers.definitions import callables, limits
from perdure.consumers.definitions import retry as retries
from perdure.consumers.definitions.callables import PassesOn
from perdure.consumers.definitions.callables import is_async as is_async
from perdure.consumers.definitions.limits import Limits
from perdure.consumers.definitions.retry import Retry
from perdure.consumers.definitions.signature import Signature
from perdure.state.common import checks
from perdure.state.common.checks import Duration
from perdure.state.common.errors import InvalidInput
from perdure.state.model.documents import Document, name_of

P = ParamSpec("P")
R = TypeVar("R")

DEFAULT_TIMEOUT = 300.0
DEFAULT_SETTLE = 30.0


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
    limit: Limits | None
    """Holds across all workers, and for every agent that has a tool of this name."""
    reconcile: Callable[..., Any] | None
    """Finds out whether an uncertain call took effect, and answers `Done(result)`, `NotDone()` or `Unknown()`."""
    settle: Duration
    """How long a dead attempt's request may still take effect: 30 seconds by default. `NotDone` waits that out."""
    key: Callable[..., Any] | None
    """Names the effect across runs. A repeat gets the stored result, or waits while the first is unsettled."""
    approval: bool | Callable[..., Any]
    """Whether a person must approve a call first."""
    approval_timeout: Duration | None
    """When a request for approval expires. By default it does not."""
    compensate: Callable[..., Any] | None
    """Undoes a finished call if its run fails. Make it a `@tool` to give it a policy."""
    docs: Iterable[Document | str]
    """The documents that it writes. Calls that share one run in turn."""
    workspace: bool
    """Whether it uses `ctx.workspace`. Its changes commit with the step, and such calls run in turn."""


class Tool(PassesOn, Generic[P, R]):
    """A function with its policy. Calling it calls the function, with nothing stored."""

    def __init__(self, function: Callable[P, R], **options: Unpack[ToolOptions]) -> None:
        if isinstance(function, classmethod | functools.partialmethod):
            raise InvalidInput(
                f"A {type(function).__name__} cannot be called: make the tool of the method, as in tool(shop.refund)."
            )
        if not callable(function):
            raise InvalidInput(f"A tool must be a function, not {checks.brief(function)}. @tool takes keywords only.")
        checks.known_names(options, ToolOptions, "@tool has no option")
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self._options = options = _inherited_options(function) | options
        if (name := options.get("name") or callables.name_of(function)) == "<lambda>":
            raise InvalidInput('A lambda has no name to give its tool: write tool(lambda ...: ..., name="...").')
        self.name = checks.name(name, "The tool's name")
        self.replay = options.get("replay", "never")
        self.on_uncertain = options.get("on_uncertain", "hold")
        checks.choice(self.replay, f"replay= of {self.name}", ("safe", "never"))
        checks.choice(self.on_uncertain, f"on_uncertain= of {self.name}", ("hold", "report"))
        self.timeout = checks.seconds(
            options.get("timeout", DEFAULT_TIMEOUT), f"timeout= of {self.name}", positive=True
        )
        self.queue = None if options.get("queue") is None else checks.queue(options["queue"])
        self.retry = retries.checked(options.get("retry"))
        self.limits = limits.checked(options.get("limit"), f"limit= of {self.name}")
        self.is_async = is_async(function)
        for option in ("reconcile", "key", "compensate"):
            if not ((given := options.get(option)) is None or callable(given)):
                raise InvalidInput(f"{option}= of {self.name} is {checks.brief(given)}: pass a function.")
        self.reconcile, self.key = options.get("reconcile"), options.get("key")
        self.settle = checks.seconds(options.get("settle", DEFAULT_SETTLE), f"settle= of {self.name}")
        self.approval = options.get("approval", False)
        if not isinstance(self.approval, bool) and not callable(self.approval):
            raise InvalidInput(f"approval= of {self.name} is {checks.brief(self.approval)}: pass True or a function.")
        expiry = options.get("approval_timeout")
        self.approval_timeout = None if expiry is None else checks.seconds(expiry, f"approval_timeout= of {self.name}")
        if expiry is not None and not self.approval:
            raise InvalidInput(f"{self.name} has approval_timeout= and needs no approval: add approval=True.")
        if self.key and self.on_uncertain == "report":
            raise InvalidInput(
                f'{self.name} has key= and on_uncertain="report", with which the model could repeat an uncertain '
                "call. Leave one of them out."
            )
        options["docs"] = docs = checks.several(options.get("docs", ()), f"docs= of {self.name}", most=64)
        self.docs = {name_of(doc): doc for doc in docs}
        self.workspace = bool(options.get("workspace"))
        undo = options.get("compensate")
        if undo is not None and not isinstance(undo, Tool):
            undo = Tool(undo, name=self.name, timeout=self.timeout, retry=self.retry, limit=self.limits)
        self.compensation: AnyTool | None = undo

    @functools.cached_property
    def signature(self) -> Signature:
        """Built when the tool joins an agent or an app, by when the types that it names are defined."""
        return Signature(self.function, self.name)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        """Under `@tool`, a method is bound to its instance, and so are those of its callbacks that are methods."""
        if instance is None or not _is_method(self.function):
            return self
        options: Any = {name: _bound(value, instance) for name, value in self._options.items()}
        return Tool(MethodType(self.function, instance), **options)

    def __repr__(self) -> str:
        return f"<tool {self.name} replay={self.replay}>"


AnyTool = Tool[..., Any]


def _inherited_options(function: Callable[..., Any]) -> ToolOptions:
    """A partial of a tool, or a decorator around one, must not shed its policy, such as its need for approval."""
    if isinstance(function, Tool):
        return {}  # it is being given another policy
    inner = next((layer for layer in callables.layers(function) if isinstance(layer, Tool)), None)
    return {} if inner is None else inner._options  # noqa: SLF001


def _is_method(function: object) -> bool:
    *outer, inner = callables.layers(function)
    code = getattr(inner, "__code__", None)
    is_bound = any(isinstance(layer, MethodType | functools.partial) for layer in outer)
    return bool(code and not is_bound and code.co_argcount and code.co_varnames[0] in ("self", "cls"))


def _bound(option: Any, instance: object) -> Any:
    if isinstance(option, Tool):
        return option.__get__(instance)
    return MethodType(option, instance) if callable(option) and _is_method(option) else option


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
        if isinstance(function, functools.partial):
            vars(function).setdefault("__name__", found.name)  # by which `ctx.call` and a schedule find their task
        tools[found.name] = found
    return tools
