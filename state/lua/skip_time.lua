#!lua flags=allow-oom
-- Move the timers' clock forward, for tests.
-- In:  by, token
-- Out: the timers' clock
--include deadlines
if redis.call('HGET', key.meta, 'clock_token') == args.token then return timer_now end
redis.call('HSET', key.meta, 'clock_skip', timer_now - now + args.by, 'clock_token', args.token)
timer_now = timer_now + args.by
while fire_deadlines() do end
for _, queue in ipairs(redis.call('SMEMBERS', key.queues)) do
  announce(key.wake .. string.sub(queue, #key.queue + 1))
end
return timer_now
