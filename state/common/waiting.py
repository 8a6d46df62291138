"""Waiting on the event loop."""

import asyncio


async def pause(event: asyncio.Event, seconds: float) -> None:
    """Wait for the event, or for that long, and clear it."""
    if not event.is_set():
        timer = asyncio.get_running_loop().call_later(seconds, event.set)
        try:
            await event.wait()
        finally:
            timer.cancel()
    event.clear()
