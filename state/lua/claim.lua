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
  if past_limits(run, step) then
    enqueue(step)
    return enforce_limits(run)
  end
  step.place = nil

  local started, problem = pcall(function()
    if damaged(job) then error('its job is damaged', 0) end
    local policy = admit(step, run, holder)
    if policy then leases[#leases + 1] = start(step, run, holder, policy) end
  end)
  if not started then
    step.detail = tostring(type(problem) == 'table' and problem.err or problem)
    park(step, run, 'corrupt')
  end
  wind_down(run)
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
  local origin = rq_queue(queue, args.lane)
  while #leases < args.limit and pops_left > 0 and not is_paused(queue) do
    local job = redis.call('LPOP', key.queue .. origin)
    if not job then break end
    pops_left = pops_left - 1
    pcall(take, job, origin)
  end
end
if #leases == args.limit or pops_left == 0 then soonest = 0 end
return {'ok', soonest, leases}
