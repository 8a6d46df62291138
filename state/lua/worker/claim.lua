#!lua flags=allow-oom
-- Fire due timers, then start queued steps: store each one's intent, and give its lease to the holder.
local attention = require('lib.steps.attention')
local backlog = require('lib.core.backlog')
local budget = require('lib.core.budget')
local channels = require('lib.core.channels')
local clock = require('lib.core.clock')
local errors = require('lib.core.errors')
local gates = require('lib.steps.gates')
local guards = require('lib.runs.guards')
local holders = require('lib.steps.holders')
local jobs = require('lib.steps.jobs')
local keys = require('declared.keys')
local leases = require('lib.steps.leases')
local lines = require('lib.steps.lines')
local loans = require('lib.partitions.loans')
local meta = require('lib.core.meta')
local places = require('lib.steps.places')
local positions = require('lib.core.positions')
local priorities = require('lib.steps.priorities')
local replies = require('declared.replies')
local residence = require('lib.sessions.residence')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')
local stopping = require('lib.runs.stopping')
local timers = require('lib.steps.timers')
local windows = require('lib.steps.windows')

---@class Claim: worker.claim
---@field leases Granted[]
---@field passed_gates table<string, integer> By queue: how many due gates are left to other workers.
---@field is_behind table<string, boolean> By queue: whether its head is left to other workers.
---@field passed_urgent table<string, boolean> By queue: the same for its first job with a priority.

local ZLIB_MARK, SPARE_LOOKS, LOOK_AHEAD = 120, 200, 100

-- A stock worker or scheduler rewrites `data` compressed. A job that is simply gone did not need its data.
local function is_damaged(job)
  local data = redis.pcall('HGET', keys.job(job), 'data')
  return data and (type(data) ~= 'string' or (data ~= jobs.DATA and string.byte(data) ~= ZLIB_MARK))
end

-- Someone else's job is never run here, and not thrown away either.
local function reject_foreign(job, origin)
  if redis.call('EXISTS', keys.job(job)) == 0 then return end
  redis.call('HSET', keys.job(job), 'status', 'failed', 'exc_info', 'perdure runs only its own steps')
  redis.call('ZADD', keys.failed(origin), '+inf', job)
end

-- A step that this process does not know stays where it is, if a live process knows it.
---@param claim Claim
---@param step Step?
local function is_for_others(claim, step)
  if not step or claim.lane or holders.policy(step, claim.holder) then return false end
  return holders.serving(step.queue, step.handler) > 0
end

-- The step has left its place.
---@param claim Claim
---@param step Step
---@param run Run
local function try_to_start(claim, step, run, has_waited)
  local problem = errors.catch(function()
    if step.job and is_damaged(step.job) then error('PERDURE_DAMAGED', 0) end
    local policy = leases.admit(step, run, claim.holder, has_waited)
    if policy and has_waited and step.lane then
      -- It must not run beside healthy steps, and must not lose its turn on the way to its lane.
      places.move_in_turn(step, 'queued')
      places.push(step, jobs.origin(step.queue, step.lane))
    elseif policy then
      table.insert(claim.leases, leases.describe(step, leases.start(step, run, policy, claim), policy))
    end
  end)
  budget.spend(8)
  if problem then
    step.detail = problem == 'PERDURE_DAMAGED' and 'its job is damaged' or problem
    attention.park(step, run, 'corrupt')
  end
  if run.stop then stopping.wind_down(run) end
end

-- The job has left its queue. `step` is its step, if that still has this job.
---@param claim Claim
---@param step Step?
local function take(claim, job, step, origin)
  if not step and not jobs.parse(job) then return reject_foreign(job, origin) end
  if not step and meta.priorities then windows.repay_turn(job) end
  if not step then return jobs.drop(job, claim.job) end
  local run = runs.load(step.run)
  if not run or not (step.place == 'queued' or step.place == 'delayed' and step.due - 1000 <= clock.timers) then
    return
  end
  step.stock = claim.job and true
  if step.place == 'delayed' then
    -- A stock scheduler counts whole seconds on its own clock.
    if step.due > clock.timers then return places.delay(step, step.due - 1, step.wait) end
    redis.call('ZREM', keys.scheduled(step.origin), job)
    places.stop_waiting(step)
  end
  -- Stopping a run may read its journal, so one that is away is first sent for.
  local archived, newer = residence.of(run.session)
  if not (archived or newer) and guards.must_stop(run, step) then
    places.enqueue(step)
    return guards.enforce(run)
  end
  if step.tenant then windows.leave(step) end
  if step.priority then priorities.take(step.queue, job) end
  step.place = nil
  try_to_start(claim, step, run)
end

-- Look at the first step in the line of the gate that has been due longest. Returns whether there was one.
---@param claim Claim
local function take_from_line(claim, queue)
  local due, passed = keys.gates(queue), claim.passed_gates[queue] or 0
  local gate = redis.call('ZRANGEBYSCORE', due, '-inf', clock.timers, 'LIMIT', passed, 1)[1]
  if not gate then return false end
  local run_id, step_id = steps.split(redis.call('ZRANGE', lines.key(queue, gate), 0, 0)[1] or '-:-')
  local step, run = steps.load(run_id, step_id), runs.load(run_id)
  if not (run and step and step.gate == gate) then
    lines.leave({ run = run_id, id = step_id, queue = queue, gate = gate })
    return true
  end
  if is_for_others(claim, step) then
    claim.passed_gates[queue] = passed + 1
    channels.wake_idle(jobs.origin(queue), step.handler)
    return true
  end
  local policy = holders.policy(step, claim.holder)
  local found = policy and gates.of(step, policy, claim.holder) or {}
  local look_at = step.asked and loans.recheck(step, found)
  for _, own in ipairs(found) do
    look_at = look_at or own.id == gate and gates.closed_until(own)
  end
  if look_at then return redis.call('ZADD', due, look_at, gate) end
  redis.call('ZADD', due, clock.timers, gate)
  if step.asked then places.leave(step) end
  places.move_in_turn(step, nil)
  if guards.must_stop(run, step) then
    places.enqueue(step)
    guards.enforce(run)
  else
    try_to_start(claim, step, run, true)
  end
  return true
end

local function step_of(job)
  local loaded, step = pcall(jobs.step_of, job)
  return loaded and step or nil, loaded
end

-- Look past the jobs that are left to others. The holder remembers the last of them, so it reads each one once.
---@param claim Claim
local function take_from_behind(claim, queue)
  local origin, holder, field = jobs.origin(queue), keys.holder(claim.holder), 'passed:' .. queue
  local list, before = keys.queue(origin), redis.call('HGET', holder, field)
  local first = 1 + (before and redis.call('LPOS', list, before, 'MAXLEN', jobs.LONG_QUEUE) or 0)
  local found, passed = redis.call('LRANGE', list, first, math.min(first + LOOK_AHEAD, jobs.LONG_QUEUE) - 1), nil
  budget.spend(first / 300 + 2 * #found)
  for _, job in ipairs(found) do
    if #claim.leases == claim.limit or budget.is_spent() then break end
    local step = step_of(job)
    if is_for_others(claim, step) then
      passed = step
    else
      budget.spend(first / 300)
      redis.call('LREM', list, 1, job)
      pcall(take, claim, job, step, origin)
    end
  end
  if passed then
    redis.call('HSET', holder, field, passed.job)
    channels.wake_idle(origin, passed.handler)
  end
  return found[1]
end

-- Returns whether it was the turn of a job with a priority.
---@param claim Claim
local function take_urgent(claim, queue)
  local job, rank = priorities.pop(queue)
  local step = job and step_of(job)
  if not (step and step.place == 'queued') then return job end
  if is_for_others(claim, step) then
    claim.passed_urgent[queue] = true
    priorities.put(queue, job, rank)
    return true
  end
  if step.tenant then
    windows.borrow_turn(step)
    steps.save(step)
  else
    jobs.remove(step.origin, job)
  end
  pcall(take, claim, step.job, step, step.origin)
  return true
end

---@param claim Claim
local function take_from_queue(claim, queue)
  if meta.priorities and not (claim.lane or claim.passed_urgent[queue]) and take_urgent(claim, queue) then
    return true
  end
  if claim.is_behind[queue] then return take_from_behind(claim, queue) end
  local origin = jobs.origin(queue, claim.lane)
  local job = redis.call('LPOP', keys.queue(origin))
  if not job then return false end
  local step, loaded = step_of(job)
  if step and is_for_others(claim, step) then
    claim.is_behind[queue] = redis.call('LPUSH', keys.queue(origin), job)
    channels.wake_idle(origin, step.handler)
  elseif loaded then
    pcall(take, claim, job, step, origin)
  end
  return true
end

-- Returns the milliseconds until it is worth asking again, if that is known.
---@param claim Claim
local function take_from_queues(claim)
  -- Refused and stale jobs count too, so that one call stays short.
  local looks, waits = claim.limit + SPARE_LOOKS, {}
  for _, queue in ipairs(claim.lane and {} or claim.queues) do
    waits[queue] = timers.fire(queue)
  end
  local function can_take() return #claim.leases < claim.limit and looks > 0 and not budget.is_spent() end
  local soonest = math.huge
  for _, queue in ipairs(claim.queues) do
    local has_gates = not claim.lane and meta.exists(keys.gates(queue))
    local is_open = not meta.is_paused(queue)
    -- The queue and its gates' lines take turns, also from one claim to the next.
    local turn, dry = 0, 0
    if has_gates and can_take() then turn = redis.call('HINCRBY', keys.holder(claim.holder), 'turn:' .. queue, 1) end
    while is_open and dry < 2 and can_take() do
      local found
      if turn % 2 == 0 then
        found = take_from_queue(claim, queue)
      else
        found = has_gates and take_from_line(claim, queue)
      end
      turn, dry, looks = turn + 1, found and 0 or dry + 1, looks - (found and 1 or 0)
    end
    local look_at = is_open and positions.score(keys.gates(queue), claim.passed_gates[queue] or 0)
    waits[queue] = look_at and math.min(waits[queue] or math.huge, math.max(look_at - clock.timers, 0)) or waits[queue]
    soonest = math.min(soonest, waits[queue] or math.huge)
  end

  -- Only one idle process is woken for a queue. If it fills up, it wakes the next.
  local is_full = #claim.leases == claim.limit
  for _, queue in ipairs(claim.lane and {} or claim.queues) do
    local origin = jobs.origin(queue)
    redis.call(is_full and 'SREM' or 'SADD', keys.idle(origin), claim.holder)
    if is_full and (waits[queue] or redis.call('EXISTS', keys.queue(origin)) == 1) then channels.wake_idle(origin) end
  end
  return not can_take() and 0 or soonest < math.huge and soonest or nil
end

---@param args worker.claim
---@return Claimed
return function(args)
  local claim = args --[[@as Claim]]
  local last_serial = tonumber(redis.call('HGET', keys.holder(claim.holder), 'serial'))
  if not last_serial then return replies.Claimed({ registered = false }) end
  -- A copy that was held up in the network must not take steps that nobody would run.
  if claim.serial <= last_serial then
    return replies.Claimed({ registered = true, leases = leases.taken(claim), ask_again_in = 0 })
  end
  redis.call('HSET', keys.holder(claim.holder), 'serial', claim.serial, 'process', claim.process)

  claim.leases, claim.passed_gates, claim.is_behind, claim.passed_urgent = {}, {}, {}, {}
  if claim.job then take(claim, claim.job, jobs.step_of(claim.job), '') end
  local wait = not claim.job and take_from_queues(claim) or nil
  return replies.Claimed({
    registered = true,
    leases = claim.leases,
    ask_again_in = wait,
    backlog = meta.backlog and backlog.grew,
  })
end
