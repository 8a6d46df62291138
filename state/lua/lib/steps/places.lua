-- The places of an unfinished step. A step with a `parent` is nested in that step's tool. It runs under the parent's
-- lease, and has no job.
local channels = require('lib.core.channels')
local clock = require('lib.core.clock')
local indexes = require('lib.core.indexes')
local jobs = require('lib.steps.jobs')
local keys = require('declared.keys')
local lines = require('lib.steps.lines')
local priorities = require('lib.steps.priorities')
local steps = require('lib.steps.steps')
local waiters = require('lib.steps.waiters')
local windows = require('lib.steps.windows')

local places = {}

---@param step Step
function places.stop_waiting(step)
  if step.wait == 'approval' then redis.call('ZREM', keys.approvals(), steps.ref(step)) end
  if step.wait == 'question' then
    redis.call('ZREM', keys.questions(), steps.ref(step))
    redis.call('ZREM', keys.questions_in(step.asked_in), steps.ref(step))
  end
  if step.wait == 'pause' then redis.call('SREM', keys.paused(step.paused_by), steps.ref(step)) end
  if step.wait == 'document' or step.wait == 'effect' then waiters.leave(step) end
  if step.gate then lines.leave(step) end
  step.wait = nil
end

---@param step Step
local function unlist_parked(step)
  if redis.call('ZREM', keys.parked(), steps.ref(step)) == 0 then return end
  -- A record that became unreadable no longer names its group.
  for _, group in ipairs(step.group and { step.group } or redis.call('SMEMBERS', keys.parked_groups())) do
    redis.call('ZREM', keys.parked_group(group), steps.ref(step))
    if redis.call('EXISTS', keys.parked_group(group)) == 0 then redis.call('SREM', keys.parked_groups(), group) end
  end
  step.group = nil
  -- No claim drops the ids that stayed while this queue was long.
  if redis.call('EXISTS', keys.parked()) == 0 then redis.call('UNLINK', keys.queue(jobs.PARKED)) end
end

---@param step Step
local function unlist(step)
  local place = step.place
  if place == 'running' and not step.parent then
    indexes.remove(keys.held(step.holder), steps.ref(step))
    indexes.remove(keys.started(step.origin), step.job .. ':' .. step.attempt)
  elseif place == 'queued' then
    if step.tenant then windows.leave(step) end
    if step.priority then priorities.take(step.queue, step.job) end
    jobs.remove(step.origin, step.job)
  elseif place == 'delayed' then
    redis.call('ZREM', keys.scheduled(step.origin), step.job)
  elseif place == 'parked' or place == 'uncertain' or place == 'unreadable' then
    if step.job then jobs.remove(jobs.PARKED, step.job) end
    unlist_parked(step)
    redis.call('ZREM', keys.uncertain(), steps.ref(step))
    if step.root then redis.call('SREM', keys.attention(step.root), steps.ref(step)) end
  end
  if step.streams then
    redis.call('UNLINK', keys.deltas(steps.ref(step)))
    redis.call('HDEL', keys.streaming(step.session), steps.ref(step))
    step.streams = nil
  end
  if step.wait then places.stop_waiting(step) end
  if step.job then
    jobs.drop(step.job, step.stock)
    step.job, step.origin = nil, nil
  end
  -- Lua makes room for a field even to set it to nil, which shows in the cost of every step.
  if step.holder then
    step.holder, step.waited = nil, nil
  end
  if step.due or step.missing or step.stock then
    step.due, step.missing, step.stock = nil, nil, nil
  end
  if place then step.place = nil end
end

---@param step Step
function places.offer_document(step, document)
  for _, waiter in ipairs(waiters.next_writers(step, document)) do
    places.enqueue(waiter)
  end
end

function places.offer_effect(effect)
  local waiter = waiters.next_owner(effect)
  if waiter then places.enqueue(waiter) end
  return waiter
end

-- Take the step out of its place, and give up its slots, its documents and its turns. The caller saves it.
---@param step Step
function places.leave(step)
  unlist(step)
  if step.slots then lines.release_slots(step) end
  if not (step.writes or step.next_writer or step.next_owner) then return end
  for _, document in ipairs(step.writes or {}) do
    places.offer_document(step, document)
  end
  if step.next_writer then places.offer_document(step, step.next_writer) end
  if step.next_owner then places.offer_effect(step.next_owner) end
  step.writes, step.next_writer, step.next_owner = nil, nil, nil
end

-- Whether the step's tool has not been entered since a signal woke it. Any other change of `since` voids the mark, so
-- it holds with workers of the first release too.
---@param step Step
function places.has_unseen(step) return step.unseen and step.unseen_since == step.since end

---@param step Step
local function carry_unseen(step)
  if places.has_unseen(step) then
    step.unseen_since = clock.now
  else
    step.unseen, step.unseen_since = nil, nil
  end
end

---@param step Step
function places.move(step, place)
  if step.unseen then carry_unseen(step) end
  places.leave(step)
  step.place, step.since = place, clock.now
end

-- For a step that is on its way to start, and keeps its slots, its documents and its turns.
---@param step Step
function places.move_in_turn(step, place)
  if step.unseen then carry_unseen(step) end
  unlist(step)
  step.place, step.since = place, clock.now
end

-- Save the step in a place with no job.
---@param step Step
function places.set_aside(step, place)
  places.move(step, place)
  steps.save(step)
end

---@param step Step
function places.push(step, origin)
  jobs.create(step, origin, 'queued')
  steps.save(step)
  local line = step.tenant and windows.enter(step)
  if not step.tenant then jobs.append(origin, step.job, step.handler) end
  if step.priority and origin == jobs.origin(step.queue) then priorities.add(line or step.queue, step) end
end

-- Queue a step if it waits for this kind of thing. One that is running looks again before it waits.
function places.wake(run_id, step_id, kind)
  local step = steps.load(run_id, step_id)
  if step and step.wait == kind then places.enqueue(step) end
end

---@param step Step
local function hand_to_parent(step, due)
  places.move(step, 'nested')
  step.due = due
  steps.save(step)
  places.wake(step.run, step.parent, 'inner')
end

---@param step Step
function places.enqueue(step)
  if step.parent then return hand_to_parent(step) end
  -- A step that was woken in its turn keeps that turn.
  if step.place == 'waiting' and not step.gate then
    places.move_in_turn(step, 'queued')
  else
    places.move(step, 'queued')
  end
  places.push(step, jobs.origin(step.queue, step.lane))
end

-- With a `kind`, the step waits for that until `due` at the latest, or for ever.
---@param step Step
function places.delay(step, due, kind)
  if step.parent then return hand_to_parent(step, due + 1) end
  places.move(step, due and 'delayed' or 'waiting')
  step.wait = kind
  if kind == 'approval' then redis.call('ZADD', keys.approvals(), clock.now, steps.ref(step)) end
  if not due then return steps.save(step) end
  -- The clock is rounded down, and a timer must never be early.
  step.due = due + 1
  jobs.create(step, jobs.origin(step.queue), 'scheduled')
  steps.save(step)
  local scheduled = keys.scheduled(step.origin)
  redis.call('ZADD', scheduled, string.format('%.3f', step.due / 1000), step.job)
  redis.call('SADD', keys.queues(), keys.queue(step.origin))
  if redis.call('ZRANK', scheduled, step.job) == 0 then channels.wake(step.origin) end
end

-- A run submitted before any worker declared its target's queue moves there once one has.
---@param step Step
function places.reroute(step)
  local queue = step.unrouted and redis.call('HGET', keys.routes(), step.handler)
  if not queue then return false end
  step.unrouted = nil
  if queue == step.queue then return false end
  places.leave(step)
  step.queue = queue
  places.enqueue(step)
  return true
end

return places
