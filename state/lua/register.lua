#!lua flags=allow-oom
-- Give a process a lease, and note what it can run.
-- In:  holder, worker, lease, unknown_grace, queues, catalog (each with handler, policy, and optional queue
--      and subscriptions); optional subscriptions (for runs that no worker knows) and tenant_limits (by hash, or '*')
-- Out: nothing
--include jobs
local holder = key.holder .. args.holder
stamp_format()
redis.call('HSET', holder, 'worker', args.worker, 'lease', args.lease, 'unknown_grace', args.unknown_grace,
  'queues', table.concat(args.queues, ','), 'write_key', WRITE_KEY, 'held_keys', HELD_KEYS)
redis.call('HSETNX', holder, 'started', now)
redis.call('HSETNX', holder, 'serial', 0)
for _, queue in ipairs(args.queues) do
  redis.call('HSET', holder, 'queue:' .. queue, 1)
  redis.call('SADD', key.queues, key.queue .. rq_queue(queue), key.queue .. PARKED)
end
for _, entry in ipairs(args.catalog) do
  redis.call('HSET', holder, 'can:' .. entry.handler, cjson.encode(entry.policy))
  if entry.queue then redis.call('HSET', key.routes, entry.handler, entry.queue) end
  if entry.subscriptions then
    redis.call('HSET', key.subscriptions, entry.handler, cjson.encode(entry.subscriptions))
  else
    redis.call('HDEL', key.subscriptions, entry.handler)
  end
end
for tenant, limits in pairs(args.tenant_limits or {}) do redis.call('HSET', holder, 'tenant:' .. tenant, cjson.encode(limits)) end
if args.subscriptions then redis.call('HSET', key.subscriptions, '*', cjson.encode(args.subscriptions)) end
redis.call('ZADD', key.holders, now + args.lease, args.holder)
