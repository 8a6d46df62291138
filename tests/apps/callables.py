"""The ways to write a callable. Each of `KINDS` adds one to its `x`."""

import dataclasses
import functools
import math
from functools import partial

from pydantic import BaseModel, Field

from perdure import tool

TOKEN = "tok-0123456789"


class Amount(BaseModel):
    cents: int


def add(x: "int", y: int = 1):
    """Add one."""
    return x + y


async def add_async(x: int, y: int = 1):
    return x + y


def add_to(y: "Missing", z, x: int):  # noqa: F821
    return x + y + z


def add_by_position(x: int, y: int = 1, /):
    return x + y


def wrapping(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def by_position(function):
    return functools.wraps(function)(lambda *args: function(*args))


def supplying(function):
    return functools.wraps(function)(lambda x: function(1, 0, x))


@functools.singledispatch
def dispatched(x: int | str):
    raise NotImplementedError


@dispatched.register
def _(number: int):
    return number + 1


def counting(x: int):
    yield x + 1


async def counting_async(x: int):
    yield x + 1


@dataclasses.dataclass
class Shop:
    token: str = TOKEN
    y: int = 1

    def method(self, x: "int", y: int = 0):
        return x + self.y + y

    with_y = functools.partialmethod(method, y=0)

    @tool(replay="safe")
    async def decorated(self, x: int):
        return x + self.y

    @classmethod
    def of_class(cls, x: int):
        return x + cls.y

    @classmethod
    @tool
    def decorated_of_class(cls, x: int):
        return x + cls.y

    @staticmethod
    def static(x: int):
        return x + 1

    @tool
    @staticmethod
    async def decorated_static(x: int):
        return x + 1

    @functools.singledispatchmethod
    def dispatched(self, x: int): ...

    def __call__(self, x: "int", amount: "Amount | None" = None):
        return x + self.y


class AsyncShop:
    async def __call__(self, x: int):
        return x + 1


@dataclasses.dataclass
class Made:
    x: "int"
    amounts: "list[Amount]" = dataclasses.field(default_factory=list)


class MadeModel(BaseModel):
    x: int
    amounts: list[Amount] = Field(default_factory=list)


KINDS = {
    "partial": partial(add, y=1),
    "nested_partial": partial(wrapping(partial(add_to, 1)), 0),
    "updated_partial": functools.update_wrapper(partial(add_to, 1, 0), add_to),
    "async_partial": partial(add_async, y=1),
    "partial_of_tool": partial(tool(add_async), y=1),
    "partialmethod": Shop().with_y,
    "method": Shop().method,
    "decorated_method": Shop().decorated,
    "class_method": Shop.of_class,
    "decorated_class_method": Shop.decorated_of_class,
    "static_method": Shop.static,
    "decorated_static_method": Shop().decorated_static,
    "object": Shop(),
    "async_object": AsyncShop(),
    "lambda": lambda x: x + 1,
    "wraps": wrapping(add),
    "wraps_async": wrapping(add_async),
    "wraps_by_position": by_position(add),
    "wraps_supplying": supplying(add_to),
    "lru_cache": functools.lru_cache(add),
    "singledispatch": dispatched,
    "positional_only": add_by_position,
}
OTHER_RESULTS = {
    "generator": (counting, [3]),
    "async_generator": (counting_async, [3]),
    "wraps_async_generator": (wrapping(counting_async), [3]),
    "class": (Made, {"x": 2, "amounts": []}),
    "model_class": (MadeModel, {"x": 2, "amounts": []}),
    "builtin": (math.ceil, 2),
}
EVERY = {name: (function, 3) for name, function in KINDS.items()} | OTHER_RESULTS
