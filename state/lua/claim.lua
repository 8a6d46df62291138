#!lua flags=allow-oom
-- Fire due timers, then start queued steps: store each one's intent, and give its lease to the holder.
-- In:  holder, process, token, serial (rises with each of the holder's claims), limit, and either
--      queues (in priority order) with an optional lane, or job (which a stock worker has popped)
-- Out: {'unregistered'}, or {'ok', milliseconds until it is worth asking again or false, leases}
--include leases
--include timers
local holder = args.holder
local last_serial = tonumber(redis.call('HGET', key.holder .. holder, 'serial'))
if not last_serial then return {'unregistered'} end
-- A copy that was held up in the network must not take steps that nobody would run.
if args.serial <= last_serial then return {'ok', 0, leases_taken(holder)} end
redis.call('HSET', key.holder .. holder, 'serial', args.serial, 'process', args.process)

local ZLIB_MARK = 120
local leases = {}

-- A stock worker or scheduler rewrites `data` compressed. A job that is simply gone did not need its data.
local function damaged(job)
  local data = redis.pcall('HGET', key.job .. job, 'data')
  if not data then return false end
  return type(data) ~= 'string' or (data ~= JOB_DATA and string.byte(data) ~= ZLIB_MARK)
end

-- Someone else's job is never run here, and not thrown away either.
local function reject_foreign(job, origin)
  if redis.call('EXISTS', key.job .. job) == 0 then return end
  redis.call('HSET', key.job .. job, 'status', 'failed', 'exc_info', 'perdure runs only its own steps')
  redis.call('ZADD', key.failed .. origin, '+inf', job)
end

-- The step has left its place.
local function try_to_start(step, run, has_waited)
  local started, problem = pcall(function()
    if step.job and damaged(step.job) then error('its job is damaged', 0) end
    local policy = admit(step, run, holder, has_waited)
    if policy and has_waited and step.lane then
      -- It must not run beside healthy steps, and must not lose its turn on the way to its lane.
      keeping_slots(step, function() move(step, 'queued') end)
      push(step, rq_queue(step.queue, step.lane))
    elseif policy then
      leases[#leases + 1] = start(step, run, holder, policy)
    end
  end)
  if not started then
    step.detail = tostring(type(problem) == 'table' and problem.err or problem)
    park(step, run, 'corrupt')
  end
  wind_down(run)
end

local function take(job, origin)
  local run_id, step_id = parse_job(job)
  if not run_id then return reject_foreign(job, origin) end
  local step = load_step(run_id, step_id)
  -- A stale or doubled id: the step's record wins.
  if not step or step.job ~= job then return drop_job(job) end
  local run = load_run(run_id)
  if not run then return end
  local early = step.place == 'delayed' and step.due - 1000 > timer_now
  if early or (step.place ~= 'queued' and step.place ~= 'delayed') then return end
  if step.place == 'delayed' then
    -- A stock scheduler counts whole seconds on its own clock.
    if step.due > timer_now then return delay(step, step.due - 1, step.wait) end
    redis.call('ZREM', key.scheduled .. step.origin, job)
    stop_waiting(step)
  end
  -- Stopping a run may read its journal, so one that is away is first sent for.
  local archived, newer = residence(run.session)
  if not (archived or newer) and past_limits(run, step) then
    enqueue(step)
    return enforce_limits(run)
  end
  leave_window(step)
  step.place = nil
  try_to_start(step, run)
end

-- Look at the first step in the line of the gate that has been due longest. Returns whether there was one.
local function take_from_line(queue)
  local gates = key.gates .. queue
  local gate = redis.call('ZRANGEBYSCORE', gates, '-inf', timer_now, 'LIMIT', 0, 1)[1]
  if not gate then return false end
  local run_id, step_id = split_ref(redis.call('ZRANGE', key.gate_line .. queue .. ':' .. gate, 0, 0)[1] or '-:-')
  local step, run = load_step(run_id, step_id), load_run(run_id)
  if not (run and step and step.gate == gate) then
    leave_line({run = run_id, id = step_id, queue = queue, gate = gate})
    return true
  end
  local policy = policy_of(step, holder)
  for _, own in ipairs(policy and gates_of(step, policy, holder) or {}) do
    local look_at = own.id == gate and closed_until(own)
    if look_at then return redis.call('ZADD', gates, look_at, gate) end
  end
  redis.call('ZADD', gates, timer_now, gate)
  leave(step)
  if past_limits(run, step) then
    enqueue(step)
    enforce_limits(run)
  else
    try_to_start(step, run, true)
  end
  return true
end

local function take_from_queue(queue)
  local origin = rq_queue(queue, args.lane)
  local job = redis.call('LPOP', key.queue .. origin)
  if job then pcall(take, job, origin) end
  return job
end

if args.job then
  take(args.job, '')
  return {'ok', false, leases}
end

local soonest = false
for _, queue in ipairs(args.queues) do
  local wait = not args.lane and fire_timers(queue)
  if wait and (not soonest or wait < soonest) then soonest = wait end
end
-- Refused and stale jobs count too, so that one call stays short.
local pops_left = args.limit + 200
for _, queue in ipairs(args.queues) do
  -- The queue and its gates' lines take turns, and so does which of them comes first.
  local turn, dry = args.serial + now, 0
  while #leases < args.limit and pops_left > 0 and dry < 2 and not is_paused(queue) do
    local found
    if turn % 2 == 0 then found = take_from_queue(queue) else found = not args.lane and take_from_line(queue) end
    turn, dry, pops_left = turn + 1, found and 0 or dry + 1, pops_left - (found and 1 or 0)
  end
  local look_at = not is_paused(queue) and redis.call('ZRANGE', key.gates .. queue, 0, 0, 'WITHSCORES')[2]
  if look_at then soonest = math.min(soonest or math.huge, math.max(look_at - timer_now, 0)) end
end
if #leases == args.limit or pops_left == 0 then soonest = 0 end
return {'ok', soonest, leases}
