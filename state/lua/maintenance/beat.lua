#!lua flags=allow-oom
-- A worker's heartbeat: renew its leases, take steps back from dead and hung processes, fire deadlines and timers, and
-- go on with the backlog.
-- How long a process has to report a step that passed its deadline, before it counts as hung.
local call = require('lib.core.call')
local catch_up = require('lib.runs.catch_up')
local channels = require('lib.core.channels')
local clock = require('lib.core.clock')
local declarations = require('lib.runs.declarations')
local guards = require('lib.runs.guards')
local holders = require('lib.steps.holders')
local jobs = require('lib.steps.jobs')
local keys = require('declared.keys')
local messages = require('lib.partitions.messages')
local meta = require('lib.core.meta')
local outbox = require('lib.partitions.outbox')
local positions = require('lib.core.positions')
local recovery = require('lib.steps.recovery')
local replies = require('declared.replies')
local timers = require('lib.steps.timers')

local HANG_GRACE = 2000
local DEAD_HOLDERS_PER_CALL, ABANDONED_TICK, WATCHED = 8, 60000, 16
local LANES = { 'suspect', 'alone', 'sole' }

-- If no worker at all was heard when one was expected, Redis may have been out of reach. Nobody could renew then, so
-- every lease gets a new period. Returns until when no process counts as hung.
local function note_pulse(interval)
  local expected, quiet_until = unpack(redis.call('HMGET', keys.meta(), 'beat_expected', 'quiet_until'))
  local silence = clock.now - (tonumber(expected) or clock.now)
  quiet_until = tonumber(quiet_until) or 0
  for _, holder in ipairs(silence > 100 and redis.call('ZRANGE', keys.holders(), 0, -1) or {}) do
    local lease = tonumber(redis.call('HGET', keys.holder(holder), 'lease'))
    if lease and silence > 0.3 * lease then
      redis.call('ZADD', keys.holders(), 'GT', clock.now + lease, holder)
      quiet_until = math.max(quiet_until, clock.now + lease)
    end
  end
  meta.stamp()
  redis.call('HSET', keys.meta(), 'beat_expected', clock.now + interval, 'quiet_until', quiet_until)
  return quiet_until
end

---@param args maintenance.beat
---@param listing Listing
local function list_for_rq(args, listing)
  local worker, names, running = keys.worker(listing.name), {}, 0
  for i, queue in ipairs(args.queues) do
    names[i] = jobs.origin(queue)
    redis.call('SADD', keys.queue_workers(names[i]), worker)
  end
  for _, holder in ipairs(args.holders) do
    running = running + redis.call('ZCARD', keys.held(holder))
  end
  redis.call('SADD', keys.workers(), worker)
  redis.call('HSETNX', worker, 'birth', clock.iso())
  local state = running > 0 and 'busy' or meta.is_suspended() and 'suspended' or 'idle'
  redis.call('HSET', worker, 'queues', table.concat(names, ','), 'state', state)
  redis.call('HSET', worker, 'hostname', listing.hostname, 'pid', listing.pid, 'last_heartbeat', clock.iso())
  redis.call('PEXPIRE', worker, 2 * args.lease)
end

-- Each worker watches a few at random, so that the cost does not grow with the square of the fleet.
local function some_others(own)
  local found, is_own = {}, {}
  for _, holder in ipairs(own) do
    is_own[holder] = true
  end
  for _, holder in ipairs(redis.call('ZRANDMEMBER', keys.holders(), WATCHED + #own)) do
    if not is_own[holder] and holders.was_subscribed(holder) then found[#found + 1] = holder end
  end
  return found
end

-- A process polls each of many partitions only now and then, so a lost wake-up is made good here.
---@param args maintenance.beat
local function nudge(args, has_runs)
  if messages.next_due() <= 0 then outbox.wake_relay(args.holders) end
  for _, queue in ipairs(has_runs and args.queues or {}) do
    local has_work = redis.call('EXISTS', keys.queue(jobs.origin(queue))) == 1
      or (positions.score(keys.gates(queue), 0) or math.huge) <= clock.timers
    for _, holder in ipairs(has_work and not meta.is_paused(queue) and args.holders or {}) do
      channels.announce(keys.wake(holder))
    end
  end
end

---@param args maintenance.beat
---@return Beat
return function(args)
  local quiet_until = note_pulse(args.interval)
  local unregistered, hung, interrupted, more = {}, {}, {}, false
  for _, holder in ipairs(args.holders) do
    if redis.call('EXISTS', keys.holder(holder)) == 0 then
      unregistered[#unregistered + 1] = holder
    else
      redis.call('ZADD', keys.holders(), clock.now + args.lease, holder)
      holders.note_subscription(holder)
      local before = #interrupted
      more = clock.now >= quiet_until
          and not recovery.interrupt_held(holder, clock.now - HANG_GRACE, 'hang', nil, interrupted)
        or more
      if #interrupted > before then hung[#hung + 1] = holder end
    end
  end
  for _, holder in
    ipairs(redis.call('ZRANGEBYSCORE', keys.holders(), '-inf', clock.now, 'LIMIT', 0, DEAD_HOLDERS_PER_CALL))
  do
    more = not recovery.release(holder, 'lost', nil, interrupted) or more
  end

  if args.is_thorough and args.holders[1] then declarations.follow(args.holders[1]) end

  -- A tick that no running worker fires is of a schedule that has left the app.
  if args.is_thorough then redis.call('ZREMRANGEBYSCORE', keys.ticks(), '-inf', clock.timers - ABANDONED_TICK) end
  -- A worker beats in every partition of a cluster, so one with no runs must cost little.
  local has_runs = not call.layout or redis.call('EXISTS', keys.active()) == 1
  more = has_runs and guards.fire_deadlines() or more
  for _, queue in ipairs(has_runs and args.queues or {}) do
    timers.fire(queue)
  end
  if call.partitions > 1 then nudge(args, has_runs) end
  more = meta.backlog and catch_up.any() or more

  local depths = {}
  for _, lane in ipairs(has_runs and LANES or {}) do
    local depth = 0
    for _, queue in ipairs(args.queues) do
      depth = depth + (meta.is_paused(queue) and 0 or redis.call('LLEN', keys.queue(jobs.origin(queue, lane))))
    end
    depths[#depths + 1], depths[#depths + 2] = lane, depth
  end
  if args.listed_as then list_for_rq(args, args.listed_as) end
  local beat = {
    unregistered = unregistered,
    hung = hung,
    interrupted = interrupted,
    lane_depths = depths,
    time = clock.timers,
    more = more,
    others = args.is_watching and some_others(args.holders),
    has_runs = has_runs,
    next_tick = positions.score(keys.schedules_due(), 0),
  }
  return replies.Beat(beat)
end
