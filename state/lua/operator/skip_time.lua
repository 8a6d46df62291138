#!lua flags=allow-oom
-- Move the timers' clock forward, for tests.
local call = require('lib.core.call')
local catch_up = require('lib.runs.catch_up')
local channels = require('lib.core.channels')
local clock = require('lib.core.clock')
local guards = require('lib.runs.guards')
local keys = require('declared.keys')
local outbox = require('lib.partitions.outbox')

---@param args operator.skip_time
---@return any
return function(args)
  if redis.call('HGET', keys.meta(), 'clock_token') ~= args.token then
    clock.timers = clock.timers + args.seconds
    redis.call('HSET', keys.meta(), 'clock_skip', clock.timers - clock.now, 'clock_token', args.token)
  end
  if guards.fire_deadlines() or catch_up.any() then call.again() end
  channels.wake_all()
  if call.partitions > 1 and call.partition == outbox.FIRST then
    outbox.wake_relay(redis.call('ZRANGE', keys.holders(), 0, -1))
  end
  return clock.timers
end
