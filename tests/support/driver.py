"""Play a worker's part by hand, one script call at a time."""

import itertools

from perdure.state import commands
from perdure.state.redis.link import Link
from perdure.state.redis.store import Store

# DUMP would differ for equal hashes, whose order changes as they are read.
_SNAPSHOT = """
local reads = {hash = {'HGETALL'}, string = {'GET'}, set = {'SMEMBERS'}, list = {'LRANGE', 0, -1},
  zset = {'ZRANGE', 0, -1, 'WITHSCORES'}, stream = {'XLEN'}}
local found = {}
for _, name in ipairs(redis.call('KEYS', '*')) do
  local kind = redis.call('TYPE', name).ok
  found[#found + 1] = {name, kind, redis.call(reads[kind][1], name, unpack(reads[kind], 2))}
end
return found
"""


class Driver:
    def __init__(self, site, catalog, tenant_limits=None, name="test"):
        site.needs_one_server()
        self.link = Link(Store(site.url))
        site.stack.callback(self.link.close)
        self.run = self.link.run
        self._catalog, self._numbers = catalog, itertools.count(1)
        self._tenant_limits, self._name = tenant_limits, name
        self._register()

    def claim_call(self, limit=10, lane=None, queues=("default",)):
        serial = next(self._numbers)
        return commands.worker.claim(
            holder=self.holder, token=f"c{serial}", serial=serial, limit=limit, queues=queues, lane=lane
        )

    def claim(self, **options):
        return self.run(self.claim_call(**options)).leases

    def settle_call(self, lease, outcome, chain=None):
        return commands.worker.settle(lease, outcome, token=f"s{next(self._numbers)}", chain=chain)

    def settle(self, lease, outcome):
        return self.run(self.settle_call(lease, outcome))

    def crash(self, cause="crash"):
        self.run(commands.maintenance.release(holder=self.holder, cause=cause))
        self._register()

    def twice(self, call):
        """Both replies to a call that is sent twice. The second must write nothing."""
        first, stored = self.run(call), self.snapshot()
        second = self.run(call)
        now = self.snapshot()
        changed = {key: (stored.get(key), now.get(key)) for key in stored | now if stored.get(key) != now.get(key)}
        assert not changed, f"{call.script} wrote again: {changed}"
        return first, second

    def snapshot(self):
        tidy = {b"hash": lambda found: dict(zip(found[::2], found[1::2], strict=True)), b"set": set}
        return {key: tidy.get(kind, repr)(found) for key, kind, found in self.link.command("EVAL", _SNAPSHOT, "0")}

    def _register(self):
        self.holder = f"{self._name}/{next(self._numbers)}"
        self.run(
            commands.maintenance.register(
                holder=self.holder,
                worker="test",
                lease=600,
                unknown_grace=1,
                queues=["default"],
                catalog=self._catalog,
                tenant_limits=self._tenant_limits,
            )
        )
