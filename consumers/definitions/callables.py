"""What a callable is under its partials, methods and decorators: its name, its bound values and its open parameters."""

import inspect
import sys
from collections.abc import Callable, Iterator
from functools import partial
from inspect import Parameter
from itertools import islice
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from perdure.state.common import redaction
from perdure.state.common.errors import InvalidInput

VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_MOST_LAYERS = 100

if sys.version_info >= (3, 14):
    from annotationlib import Format

    # An annotation may name what only a type checker sees.
    _signature = partial(inspect.signature, follow_wrapped=False, annotation_format=Format.FORWARDREF)
else:
    _signature = partial(inspect.signature, follow_wrapped=False)


class Parameters(NamedTuple):
    open: list[Parameter]
    """Those that a call fills."""
    declared: list[str]
    """The names of these and of the parameters that a partial has bound by keyword, in their order."""
    bound: dict[str, Any]
    """What partials and methods have bound, by name."""


def layers(function: Any) -> list[Any]:
    """The callable, the one that it calls, and so on down to a function, a class or a builtin."""
    return list(islice(_layers(function), _MOST_LAYERS))


def _layers(function: Any) -> Iterator[Any]:
    while True:
        yield function
        if isinstance(function, partial):
            function = function.func
        elif isinstance(function, MethodType):
            function = function.__func__
        elif isinstance(function, type):
            return
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif callable(function) and isinstance(function.__call__, MethodType | partial):
            function = function.__call__
        else:
            return


def is_async(function: Callable[..., Any]) -> bool:
    """A plain function around an async one is not: it may block, or run a loop of its own."""
    for layer in _layers(function):
        if inspect.iscoroutinefunction(layer) or inspect.isasyncgenfunction(layer):
            return True
        if inspect.isfunction(layer):
            return False
        if hasattr(layer, "__wrapped__") and not isinstance(layer, partial | MethodType | staticmethod | PassesOn):
            return inspect.iscoroutinefunction(type(layer).__call__)
    return False


class PassesOn:
    """A wrapper that does nothing but call its `__wrapped__`."""

    __wrapped__: Callable[..., Any]


def name_of(function: Callable[..., Any]) -> object:
    for layer in layers(function):
        if hasattr(layer, "__name__"):
            return layer.__name__
        if not isinstance(layer, partial):
            break
    return type(layer).__name__


def docstring_of(function: Callable[..., Any]) -> str:
    own = (layer for layer in layers(function) if not isinstance(layer, partial) or "__doc__" in vars(layer))
    return next(filter(None, map(inspect.getdoc, own)), "")


def globals_of(function: Callable[..., Any]) -> dict[str, Any]:
    """Where the names in its annotations are defined."""
    inner = layers(function)[-1]
    if not isinstance(inner, type):
        return getattr(inner, "__globals__", {})
    module = getattr(sys.modules.get(inner.__module__), "__dict__", {})
    return {**module, **getattr(inspect.getattr_static(inner, "__init__"), "__globals__", {})}


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """As `inspect.signature`, which from Python 3.14 on fails if an annotation has a name that is not defined."""
    return _signature(function, follow_wrapped=True)


def parameters_of(function: Callable[..., Any], what: str) -> Parameters:
    """`inspect.signature` will not do: it shows a partial's keywords as defaults, and its errors show their values."""
    if type(function) is FunctionType and not vars(function):  # the usual step
        every = _signature(function).parameters
        return Parameters(list(every.values()), [name for name in every if every[name].kind not in VARIADIC], {})
    args: tuple[Any, ...] = ()
    keywords: dict[str, Any] = {}
    wrapper = None
    *outer, inner = layers(function)
    for layer in outer:
        if isinstance(layer, partial):
            args, keywords = (*layer.args, *args), layer.keywords | keywords
        elif isinstance(layer, MethodType):
            args = (layer.__self__, *args)
        elif getattr(layer, "__signature__", None) is not None:
            inner = layer
            break
        elif wrapper is None and inspect.isfunction(layer):
            wrapper = layer, args, keywords
    try:
        signature = _signature(inner)
    except (TypeError, ValueError):
        raise InvalidInput(
            f"{what} does not say what its parameters are: call it from a function of your own."
        ) from None
    found = _left_open(signature, args, keywords, what)
    return _as_wrapper_takes(found, *wrapper, what) if wrapper else found


def hide_bound(function: Callable[..., Any]) -> None:
    """Keep the texts that its partials have bound out of errors and logs."""
    for value in bound_values(function):
        redaction.hide(value)


def bound_values(function: Callable[..., Any] | None) -> list[object]:
    """Each is under its name, which may show that it is a secret."""
    if function is None or (type(function) is FunctionType and not vars(function)):  # the usual step
        return []
    partials = (layer for layer in layers(function) if isinstance(layer, partial))
    return [{name: value} for each in partials for name, value in (*enumerate(each.args), *each.keywords.items())]


def check_takes(function: Callable[..., Any], names: tuple[str, ...], what: str) -> None:
    """Refuse a callback that cannot be called with these values, by position."""
    hide_bound(function)
    try:
        signature = _signature(function.__wrapped__ if isinstance(function, PassesOn) else function)
    except (TypeError, ValueError):
        return  # some builtins do not say
    try:
        signature.bind(*names)
    except TypeError as error:
        raise InvalidInput(f"{what} cannot be called with ({', '.join(names)}): {error}.") from None


def check_returns(function: Callable[..., Any], what: str) -> None:
    """Refuse a generator where an answer is wanted. Its body would not run, and it would count as true."""
    first = next((layer for layer in layers(function) if inspect.isfunction(layer)), None)
    if inspect.isgeneratorfunction(first) or inspect.isasyncgenfunction(first):
        raise InvalidInput(f"{what} is a generator: make it return its answer.")


def _left_open(signature: inspect.Signature, args: tuple[Any, ...], keywords: dict[str, Any], what: str) -> Parameters:
    try:
        signature.bind_partial(*args, **keywords)
    except TypeError as error:
        raise InvalidInput(f"{what} is bound to arguments that its function does not take ({error}).") from None
    every = list(signature.parameters.values())
    positional = (p.name for p in every if p.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD))
    bound = dict(zip(positional, args, strict=False))
    rest = [p for p in every if p.name not in bound]
    left = [p for p in rest if p.name not in keywords or p.kind in VARIADIC]
    return Parameters(left, [p.name for p in rest if p.kind not in VARIADIC], bound | keywords)


def _as_wrapper_takes(
    found: Parameters, wrapper: Any, args: tuple[Any, ...], keywords: dict[str, Any], what: str
) -> Parameters:
    """`functools.wraps` claims the inner function's parameters, but a wrapper may not take them by name."""
    own = _signature(wrapper)
    dispatches = hasattr(wrapper, "dispatch") and hasattr(wrapper, "registry")  # on its first positional argument
    if not dispatches and _accepts(own, found, args, keywords):
        return found
    if not any(p.kind in VARIADIC for p in own.parameters.values()):
        return _left_open(own, args, keywords, what)
    moved = [p.replace(kind=p.POSITIONAL_ONLY) if p.kind is p.POSITIONAL_OR_KEYWORD else p for p in found.open]
    is_generic = next(iter(own.parameters.values())).kind is Parameter.VAR_POSITIONAL
    skips_a_bound_one = any(p.kind is p.POSITIONAL_ONLY and found.declared[at] != p.name for at, p in enumerate(moved))
    if is_generic and not skips_a_bound_one and _accepts(own, found._replace(open=moved), args, keywords):
        return found._replace(open=moved)
    raise InvalidInput(
        f"{what} has a decorator that does not take the parameters of the function in it: "
        "call it from a function of your own."
    )


def _accepts(signature: inspect.Signature, found: Parameters, args: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    positional = [None for p in found.open if p.kind is Parameter.POSITIONAL_ONLY]
    named = {p.name: None for p in found.open if p.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)}
    try:
        signature.bind(*args, *positional, **keywords | named)
    except TypeError:
        return False
    return True
