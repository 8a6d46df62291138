-- The places of an unfinished step. Each function takes it out of its place, puts it in one, and saves it.
--include records
--include jobs
local LONG_QUEUE = 10000

local function leave(step)
  local place = step.place
  if place == 'running' then
    redis.call('ZREM', key.held .. step.holder, step_ref(step))
    redis.call('ZREM', key.started .. step.origin, step.job .. ':' .. step.attempt)
  elseif place == 'queued' then
    -- Searching a long queue would stall Redis. The claim that meets the stale id drops it.
    local queue = key.queue .. step.origin
    if redis.call('LLEN', queue) <= LONG_QUEUE then redis.call('LREM', queue, 1, step.job) end
  elseif place == 'parked' then
    redis.call('LREM', key.queue .. PARKED, 1, step.job)
  elseif place == 'delayed' then
    redis.call('ZREM', key.scheduled .. step.origin, step.job)
  elseif place == 'uncertain' then
    redis.call('ZREM', key.uncertain, step_ref(step))
  end
  if step.job then drop_job(step.job, step.stock) end
  step.place, step.job, step.origin, step.holder, step.due, step.missing = nil, nil, nil, nil, nil, nil
  step.stock = nil
end

local function move(step, place)
  leave(step)
  step.place, step.since = place, now
end

local function push(step, origin)
  new_job(step, origin, 'queued')
  save_step(step)
  if redis.call('RPUSH', key.queue .. origin, step.job) == 1 then
    redis.call('SADD', key.queues, key.queue .. origin)
    announce(key.wake .. origin)
  end
end

local function enqueue(step)
  move(step, 'queued')
  push(step, rq_queue(step.queue, step.lane))
end

local function delay(step, due)
  move(step, 'delayed')
  -- `now` is rounded down, and a timer must never be early.
  step.due = due + 1
  new_job(step, rq_queue(step.queue), 'scheduled')
  save_step(step)
  local scheduled = key.scheduled .. step.origin
  redis.call('ZADD', scheduled, string.format('%.3f', step.due / 1000), step.job)
  redis.call('SADD', key.queues, key.queue .. step.origin)
  if redis.call('ZRANK', scheduled, step.job) == 0 then announce(key.wake .. step.origin) end
end

-- A place with no job: 'inbox' (behind the session's active run) or 'stopped' (kept for run.retry()).
local function set_aside(step, place)
  move(step, place)
  save_step(step)
end

local function park(step, run, cause)
  move(step, 'parked')
  step.cause = cause
  push(step, PARKED)
  -- The journal itself may be what is broken.
  pcall(record, run, {type = 'parked', step = step.id, attempt = step.attempt, cause = cause})
  announce(key.changed .. run.id)
end

-- Nobody knows whether the attempt took effect. Hold the step, or queue it to be reported to the model.
local function doubt(step, run)
  record(run, {type = 'uncertain', step = step.id, attempt = step.attempt})
  step.lane = nil
  if step.on_uncertain == 'report' then
    step.mode = 'report'
    return enqueue(step)
  end
  set_aside(step, 'uncertain')
  redis.call('ZADD', key.uncertain, now, step_ref(step))
  announce(key.changed .. run.id)
end

-- A run submitted before any worker declared its target's queue moves there once one has.
local function reroute(step)
  local queue = step.unrouted and redis.call('HGET', key.routes, step.handler)
  if not queue then return false end
  step.unrouted = nil
  if queue == step.queue then return false end
  step.queue = queue
  enqueue(step)
  return true
end

