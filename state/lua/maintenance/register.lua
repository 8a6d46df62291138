#!lua flags=allow-oom
-- Give a process a lease, and note what it can run.
local call = require('lib.core.call')
local clock = require('lib.core.clock')
local declarations = require('lib.runs.declarations')
local jobs = require('lib.steps.jobs')
local keys = require('declared.keys')
local meta = require('lib.core.meta')

---@param args maintenance.register
return function(args)
  local holder = keys.holder(args.holder)
  meta.stamp()
  redis.call('HSET', holder, 'worker', args.worker, 'lease', args.lease, 'unknown_grace', args.unknown_grace)
  redis.call(
    'HSET',
    holder,
    'queues',
    table.concat(args.queues, ','),
    'write_key',
    call.write_key,
    'held_keys',
    call.held_keys
  )
  redis.call('HSETNX', holder, 'started', clock.now)
  redis.call('HSETNX', holder, 'serial', 0)
  for _, queue in ipairs(args.queues) do
    redis.call('HSET', holder, 'queue:' .. queue, 1)
    redis.call('SADD', keys.queues(), keys.queue(jobs.origin(queue)), keys.queue(jobs.PARKED))
  end
  local cannot = {}
  for _, awaited in ipairs(args.awaited or {}) do
    cannot['agent:' .. awaited.agent] = true
  end
  if next(cannot) then
    redis.call('HSET', holder, 'awaited', cjson.encode(args.awaited))
  else
    redis.call('HDEL', holder, 'awaited')
  end
  for _, entry in ipairs(args.catalog) do
    if not cannot[entry.handler] then
      redis.call('HSET', holder, 'can:' .. entry.handler, cjson.encode(entry.policy))
    end
  end
  declarations.register(args.holder, args.catalog)
  for tenant, limits in pairs(args.tenant_limits or {}) do
    redis.call('HSET', holder, 'tenant:' .. tenant, cjson.encode(limits))
  end
  redis.call('ZADD', keys.holders(), clock.now + args.lease, args.holder)
end
