"""Play a worker's part by hand, one script call at a time."""

import itertools

from perdure.state import holders, leases
from perdure.state.link import Link
from perdure.state.store import Store

_READS = {b"hash": ["HGETALL"], b"string": ["GET"], b"set": ["SMEMBERS"], b"list": ["LRANGE", "0", "-1"],
          b"zset": ["ZRANGE", "0", "-1", "WITHSCORES"], b"stream": ["XRANGE", "-", "+"]}  # fmt: skip


class Driver:
    def __init__(self, site, catalog):
        self.link = Link(Store(site.url))
        site.stack.callback(self.link.close)
        self.run = self.link.run
        self._catalog, self._numbers = catalog, itertools.count(1)
        self._register()

    def claim_call(self, limit=10, lane=None):
        serial = next(self._numbers)
        return leases.claim(
            holder=self.holder, token=f"c{serial}", serial=serial, limit=limit, queues=["default"], lane=lane
        )

    def claim(self, **options):
        return self.run(self.claim_call(**options)).leases

    def settle(self, lease, outcome):
        return self.run(leases.settle(lease, outcome, token=f"s{next(self._numbers)}"))

    def crash(self):
        self.run(holders.release(holder=self.holder, cause="crash"))
        self._register()

    def twice(self, call):
        """Both replies to a call that is sent twice. The second must write nothing."""
        first, stored = self.run(call), self.snapshot()
        second = self.run(call)
        assert self.snapshot() == stored
        return first, second

    def snapshot(self):
        stored = {}
        for key in self.link.command("KEYS", "*"):
            command, *rest = _READS[self.link.command("TYPE", key)]
            found = self.link.command(command, key, *rest)
            stored[key] = dict(zip(found[::2], found[1::2], strict=True)) if command == "HGETALL" else found
        return stored

    def _register(self):
        self.holder = f"test/{next(self._numbers)}"
        self.run(
            holders.register(
                holder=self.holder, worker="test", lease=600, unknown_grace=1, queues=["default"], catalog=self._catalog
            )
        )
