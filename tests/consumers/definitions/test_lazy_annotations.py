"""Annotations that name what only a type checker sees. They are lazy from Python 3.14 on, and on request before."""

import importlib
import sys

import pytest

from perdure import InvalidInput

HEADER = f"""
{"from __future__ import annotations" if sys.version_info < (3, 14) else ""}
from typing import TYPE_CHECKING
from pydantic import BaseModel
from perdure import App, Done, tool
if TYPE_CHECKING:
    from collections.abc import Iterator
    from decimal import Decimal
    from perdure import Context
"""


@pytest.fixture
def define(tmp_path, monkeypatch):
    def define(source):
        (tmp_path / "annotated.py").write_text(HEADER + source)
        monkeypatch.syspath_prepend(tmp_path)
        return importlib.import_module("annotated").app

    yield define
    sys.modules.pop("annotated", None)


def test_tools_callbacks_steps_and_the_lifespan_may_have_them(memory, define):
    app = define("""
def lifespan(app: App) -> Iterator[Decimal]:
    yield "bank"

def find(context: Context, order: Order) -> Done | Decimal:
    return Done(f"{context.deps} has {order.cents}")

@tool(reconcile=find)
def pay(context: Context, order: Order, others: list[Order] | None = None) -> Decimal:
    raise ConnectionError

def double(cents: Decimal) -> Decimal:
    return cents * 2

@tool(replay="safe")
async def checkout(context: Context, cents: int) -> Decimal:
    return await context.step("double", double, cents)

class Order(BaseModel):
    cents: int

app = App(tasks=[pay, checkout], lifespan=lifespan)
""")
    memory.run_app(app)
    assert memory.client.enqueue("pay", {"order": {"cents": 7}}).result(30) == "bank has 7"
    assert memory.client.enqueue("checkout", {"cents": 7}).result(30) == 14


@pytest.mark.parametrize("hint", ["Decimal", "list[Decimal]", "Decimal | None"])
def test_a_parameters_type_must_exist(define, hint):
    with pytest.raises(InvalidInput, match=r"tool pay cannot be found \(name 'Decimal'"):
        define(f"def pay(amount: {hint}): ...\napp = App(tasks=[pay])")
