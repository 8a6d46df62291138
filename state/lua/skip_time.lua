#!lua flags=allow-oom
-- Move the timers' clock forward, for tests.
-- In:  by, token
-- Out: nothing
if redis.call('HGET', key.meta, 'clock_token') == args.token then return end
redis.call('HSET', key.meta, 'clock_skip', timer_now - now + args.by, 'clock_token', args.token)
for _, queue in ipairs(redis.call('SMEMBERS', key.queues)) do
  announce(key.wake .. string.sub(queue, #key.queue + 1))
end
