"""Waiting on the event loop."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar, cast

T = TypeVar("T")


async def pause(event: asyncio.Event, seconds: float) -> None:
    """Wait for the event, or for that long, and clear it."""
    if not event.is_set():
        timer = asyncio.get_running_loop().call_later(seconds, event.set)
        try:
            await event.wait()
        finally:
            timer.cancel()
    event.clear()


async def all_of(work: Iterable[Awaitable[T]]) -> list[T]:
    """As `asyncio.gather`, but it lets all of the work end, and then raises the error that is first in its order."""
    outcomes = await asyncio.gather(*work, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    return cast(list[T], outcomes)
