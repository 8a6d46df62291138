#!lua flags=allow-oom
-- A worker's heartbeat: renew its leases, take steps back from dead and hung processes, and fire timers.
-- In:  holders, lease, interval (until its next beat), queues; optional listing (for `rq info`)
-- Out: {holders that are not registered, holders that hung, interrupted steps, depth of each lane,
--      the timers' clock, 1 if more deadlines have passed}
--include blame
--include timers
--include deadlines
-- How long a process has to report a step that passed its deadline, before it counts as hung.
local HANG_GRACE = 2000
local DEAD_HOLDERS_PER_CALL, ABANDONED_TICK = 8, 60000
local LANES = {'suspect', 'alone', 'sole'}

-- If no worker at all was heard when one was expected, Redis may have been out of reach. Nobody could renew
-- then, so every lease gets a new period.
local pulse = redis.call('HMGET', key.meta, 'beat_expected', 'quiet_until')
local silence, quiet_until = now - (tonumber(pulse[1]) or now), tonumber(pulse[2]) or 0
if silence > 100 then
  for _, holder in ipairs(redis.call('ZRANGE', key.holders, 0, -1)) do
    local lease = tonumber(redis.call('HGET', key.holder .. holder, 'lease'))
    if lease and silence > 0.3 * lease then
      redis.call('ZADD', key.holders, 'GT', now + lease, holder)
      quiet_until = math.max(quiet_until, now + lease)
    end
  end
end
stamp_format()
redis.call('HSET', key.meta, 'beat_expected', now + args.interval, 'quiet_until', quiet_until)

local unregistered, hung, cut = {}, {}, {}
for _, holder in ipairs(args.holders) do
  if redis.call('EXISTS', key.holder .. holder) == 0 then
    unregistered[#unregistered + 1] = holder
  else
    redis.call('ZADD', key.holders, now + args.lease, holder)
    local before = #cut
    if now >= quiet_until then interrupt_held(holder, now - HANG_GRACE, 'hang', nil, cut) end
    if #cut > before then hung[#hung + 1] = holder end
  end
end
for _, holder in ipairs(redis.call('ZRANGEBYSCORE', key.holders, '-inf', now, 'LIMIT', 0, DEAD_HOLDERS_PER_CALL)) do
  release_holder(holder, 'lost', nil, cut)
end

-- A tick that no running worker fires is of a schedule that has left the app.
redis.call('ZREMRANGEBYSCORE', key.ticks, '-inf', timer_now - ABANDONED_TICK)
local more_deadlines = fire_deadlines()
local depths = {0, 0, 0}
for _, queue in ipairs(args.queues) do
  fire_timers(queue)
  for i, lane in ipairs(is_paused(queue) and {} or LANES) do
    depths[i] = depths[i] + redis.call('LLEN', key.queue .. rq_queue(queue, lane))
  end
end

local listing = args.listing
if listing then
  local worker, names, running = key.worker .. listing.name, {}, 0
  for i, queue in ipairs(args.queues) do
    names[i] = rq_queue(queue)
    redis.call('SADD', key.queue_workers .. names[i], worker)
  end
  for _, holder in ipairs(args.holders) do running = running + redis.call('ZCARD', key.held .. holder) end
  redis.call('SADD', key.workers, worker)
  redis.call('HSETNX', worker, 'birth', iso_now())
  redis.call('HSET', worker, 'queues', table.concat(names, ','), 'state', running > 0 and 'busy' or 'idle',
    'hostname', listing.hostname, 'pid', listing.pid, 'last_heartbeat', iso_now())
  redis.call('PEXPIRE', worker, 2 * args.lease)
end
return {unregistered, hung, cut, depths, timer_now, more_deadlines and 1 or 0}
