"""Pages of a list."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from perdure.state.common.checks import brief
from perdure.state.common.errors import InvalidInput
from perdure.state.common.scope import Scope

T = TypeVar("T")


@dataclass(frozen=True)
class Paging:
    """With no limit, all of the list. After `patience` seconds of search, the page is short."""

    limit: int | None = None
    cursor: str | None = None
    scope: Scope | None = None
    patience: float = math.inf


@dataclass(frozen=True)
class Page(Generic[T]):
    """Pass `cursor` back for the next page. It is null at the end."""

    items: list[T]
    cursor: str | None


def check_cursor(cursor: object, shape: str) -> None:
    if cursor is not None and not (isinstance(cursor, str) and re.fullmatch(shape, cursor)):
        raise InvalidInput(f"The cursor is {brief(cursor)}: pass the cursor of the page before.")


def page_of(items: Sequence[T], limit: int | None, cursor: str | None) -> Page[T]:
    """Of a list that is read whole. The cursor is a count of items."""
    check_cursor(cursor, r"[0-9]{1,9}")
    first = int(cursor or 0)
    last = first + (limit or len(items))
    return Page(list(items[first:last]), str(last) if last < len(items) else None)
