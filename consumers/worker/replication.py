"""With `min_replicas`, keep a failover from forgetting that a `never` tool has started, or how it ended."""

import time
from contextlib import suppress
from typing import Any

from perdure.state import commands
from perdure.state.common.errors import StoreError, StoreUnavailable
from perdure.state.lifecycle.restore import restore_all
from perdure.state.model.leases import Lease
from perdure.state.redis.pipeline import Pipelines
from perdure.state.redis.scripts import Call
from perdure.state.redis.store import Store

_PATIENCE_SECONDS = 5.0
_FAILOVER_SECONDS = 60.0


class Replication:
    """Uses its own connections, so that other steps go on during a wait for a replica."""

    def __init__(self, store: Store) -> None:
        self.pipelines = Pipelines(store, restore_all, _PATIENCE_SECONDS, replicated=True)

    async def has_intent(self, lease: Lease) -> bool:
        """The lease is checked on the connection that waits, since the primary may have changed since its claim."""
        with suppress(StoreError):
            return await self.pipelines[lease.partition].run(commands.worker.still_held(lease))
        return False

    async def resend(self, lease: Lease, report: Call[Any]) -> None:
        """Send a report again until replicas have it. A primary that has it already changes nothing."""
        deadline = time.monotonic() + _FAILOVER_SECONDS
        while time.monotonic() < deadline:
            try:
                await self.pipelines[lease.partition].run(report)
                return
            except StoreUnavailable:
                continue
            except StoreError:
                return

    async def close(self) -> None:
        await self.pipelines.close()
