"""A worker process's part in what crosses the partitions of a cluster."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace

from perdure.state.common import identifiers
from perdure.state.common.errors import StoreError
from perdure.state.model.outcomes import BackOff, Elsewhere, Outcome, Prechecked
from perdure.state.partitions import names
from perdure.state.partitions.relay import Relay
from perdure.state.redis.listener import Listener
from perdure.state.redis.pipeline import Pipeline, Pipelines

# A step that has not reported 2 seconds after its deadline counts as hung.
_RESERVING_SECONDS, _RETRY_SECONDS = 1.5, 2.0
_CLOSING_SECONDS = 0.5


@asynccontextmanager
async def relaying(pipelines: Pipelines, usual: Pipelines, listener: Listener, holder: str) -> AsyncIterator[None]:
    relay = Relay(pipelines) if usual is pipelines else Relay(pipelines, usual)
    with ExitStack() as stack:
        for outbox in relay.outboxes if len(pipelines) > 1 else ():
            channels = [outbox.pipeline.keys("relay", holder)]
            stack.enter_context(listener.watching(channels, outbox, partition=outbox.pipeline.partition))
        polling = asyncio.create_task(_poll(relay, listener))
        try:
            yield
        finally:
            polling.cancel()
            await relay.close(grace=_CLOSING_SECONDS)


async def _poll(relay: Relay, listener: Listener) -> None:
    """Only where no announcement can come, as for a user who has no channels."""
    while len(relay.outboxes) > 1:
        await asyncio.sleep(1)
        for outbox in relay.outboxes:
            if not listener.hears(outbox.pipeline.partition):
                outbox.set()


async def with_business_key(pipeline: Pipeline, checked: Prechecked) -> Outcome:
    """Reserve the call's business key for its partition, or find out how another partition uses it."""
    hashed = identifiers.opaque(checked.effect or "")
    try:
        if pipeline.all.home_of(hashed).stall > _RESERVING_SECONDS:
            raise TimeoutError  # to wait would only keep another step from starting
        async with asyncio.timeout(_RESERVING_SECONDS):
            found = await names.acquire(pipeline, f"effect:{hashed}")
    except (StoreError, TimeoutError) as error:
        why = f"its business key could not be looked up. {str(error) or pipeline.all.outage or ''}"
        return BackOff("unstarted", why.strip(), counted=0, delay=_RETRY_SECONDS)
    if not isinstance(found, names.InUse):
        return replace(checked, permit=found)
    use = found.use
    elsewhere = Elsewhere(
        partition=found.pipeline.partition, state=use.state, by=use.by or "", marker=use.marker, result=use.result,
        excerpt=use.excerpt,
    )  # fmt: skip
    return replace(checked, elsewhere=elsewhere)
