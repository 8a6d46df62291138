-- The places of an unfinished step. Each function takes it out of its place, puts it in one, and saves it.
-- A step with a `parent` is nested in that step's tool. It runs under the parent's lease, and has no job to do so.
--include records
--include windows
--include lines
local LONG_QUEUE = 10000

local wake

local function stop_waiting(step)
  if step.wait == 'approval' then redis.call('ZREM', key.approvals, step_ref(step)) end
  if step.gate then leave_line(step) end
  step.wait = nil
end

local function leave_group(group, step)
  redis.call('ZREM', key.parked_group .. group, step_ref(step))
  if redis.call('EXISTS', key.parked_group .. group) == 0 then redis.call('SREM', key.parked_groups, group) end
end

local function unlist_parked(step)
  if redis.call('ZREM', key.parked, step_ref(step)) == 0 then return end
  -- A record that became unreadable no longer names its group.
  for _, group in ipairs(step.group and {step.group} or redis.call('SMEMBERS', key.parked_groups)) do
    leave_group(group, step)
  end
  step.group = nil
end

local function leave(step)
  local place = step.place
  if place == 'running' and not step.parent then
    redis.call('ZREM', key.held .. step.holder, step_ref(step))
    redis.call('ZREM', key.started .. step.origin, step.job .. ':' .. step.attempt)
  elseif place == 'queued' then
    leave_window(step)
    -- Searching a long queue would stall Redis. The claim that meets the stale id drops it.
    local queue = key.queue .. step.origin
    if redis.call('LLEN', queue) <= LONG_QUEUE then redis.call('LREM', queue, 1, step.job) end
  elseif place == 'delayed' then
    redis.call('ZREM', key.scheduled .. step.origin, step.job)
  elseif place == 'parked' or place == 'uncertain' or place == 'unreadable' then
    unlist_parked(step)
    if step.job then redis.call('LREM', key.queue .. PARKED, 1, step.job) end
    redis.call('ZREM', key.uncertain, step_ref(step))
    if step.root then redis.call('SREM', key.attention .. step.root, step_ref(step)) end
  end
  if step.slots then release_slots(step) end
  if step.streams then
    redis.call('DEL', key.deltas .. step_ref(step))
    redis.call('HDEL', key.streaming .. step.session, step_ref(step))
  end
  if step.writes then
    redis.call('HDEL', key.writers .. step.session, unpack(step.writes))
    for _, id in ipairs(redis.call('LRANGE', key.doc_waiters .. step.run, 0, -1)) do wake(step.run, id, 'document') end
    redis.call('DEL', key.doc_waiters .. step.run)
  end
  if step.wait then stop_waiting(step) end
  if step.job then drop_job(step.job, step.stock) end
  step.place, step.job, step.origin, step.holder, step.due, step.missing = nil, nil, nil, nil, nil, nil
  step.stock, step.streams, step.writes, step.waited = nil, nil, nil, nil
end

local function move(step, place)
  leave(step)
  step.place, step.since = place, now
end

-- A place with no job: 'inbox' (behind the session's active run), 'waiting', 'uncertain', 'nested' (until its
-- parent's tool comes to it again) or 'stopped' (kept for run.retry()).
local function set_aside(step, place)
  move(step, place)
  save_step(step)
end

local function push(step, origin)
  new_job(step, origin, 'queued')
  save_step(step)
  queue_job(step)
end

-- Queue a step if it waits for this kind of thing. One that is running looks again before it waits.
function wake(run_id, step_id, kind)
  local step = load_step(run_id, step_id)
  if not step or step.wait ~= kind then return end
  move(step, 'queued')
  push(step, rq_queue(step.queue, step.lane))
end

local function hand_to_parent(step, due)
  move(step, 'nested')
  step.due = due
  save_step(step)
  wake(step.run, step.parent, 'inner')
end

local function enqueue(step)
  if step.parent then return hand_to_parent(step) end
  move(step, 'queued')
  push(step, rq_queue(step.queue, step.lane))
end

-- With a `kind`, the step waits for that until `due` at the latest, or for ever.
local function delay(step, due, kind)
  if step.parent then return hand_to_parent(step, due + 1) end
  move(step, due and 'delayed' or 'waiting')
  step.wait = kind
  if kind == 'approval' then redis.call('ZADD', key.approvals, now, step_ref(step)) end
  if not due then return save_step(step) end
  -- `now` is rounded down, and a timer must never be early.
  step.due = due + 1
  new_job(step, rq_queue(step.queue), 'scheduled')
  save_step(step)
  local scheduled = key.scheduled .. step.origin
  redis.call('ZADD', scheduled, string.format('%.3f', step.due / 1000), step.job)
  redis.call('SADD', key.queues, key.queue .. step.origin)
  if redis.call('ZRANK', scheduled, step.job) == 0 then announce(key.wake .. step.origin) end
end

-- Ask the workers to wake a session, and have the step wait until it is back.
local function wait_for_archive(step, session)
  delay(step, nil, 'archive')
  redis.call('SADD', key.wanted_by .. session, step_ref(step))
  redis.call('ZADD', key.wanted, 'NX', now, session)
  announce(key.wake)
end

local function wake_those_who_wanted(session)
  for _, ref in ipairs(redis.call('SMEMBERS', key.wanted_by .. session)) do
    local run_id, step_id = split_ref(ref)
    wake(run_id, step_id, 'archive')
  end
  redis.call('DEL', key.wanted_by .. session)
  redis.call('ZREM', key.wanted, session)
end

-- A run submitted before any worker declared its target's queue moves there once one has.
local function reroute(step)
  local queue = step.unrouted and redis.call('HGET', key.routes, step.handler)
  if not queue then return false end
  step.unrouted = nil
  if queue == step.queue then return false end
  leave(step)
  step.queue = queue
  enqueue(step)
  return true
end
