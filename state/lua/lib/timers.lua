-- Move due steps from RQ's scheduled registry to their queue.
--include places
-- Bounded, so that Redis keeps answering when many timers fall due together.
local TIMERS_PER_CALL = 200

local function fire(job)
  local run_id, step_id = parse_job(job)
  local step = run_id and load_step(run_id, step_id)
  if step and step.job == job and step.place == 'delayed' then enqueue(step) end
  return run_id
end

-- Returns the milliseconds until the queue's next timer, if it has one.
local function fire_timers(queue)
  local scheduled = key.scheduled .. rq_queue(queue)
  local until_now = string.format('%.3f', timer_now / 1000)
  for _, job in ipairs(redis.call('ZRANGEBYSCORE', scheduled, '-inf', until_now, 'LIMIT', 0, TIMERS_PER_CALL)) do
    local fired, ours = pcall(fire, job)
    if redis.call('ZREM', scheduled, job) == 1 and fired and not ours then
      redis.call('RPUSH', key.queue .. rq_queue(queue), job)
    end
  end
  local first = redis.call('ZRANGE', scheduled, 0, 0, 'WITHSCORES')
  if first[2] then return math.max(0, math.ceil(first[2] * 1000 - timer_now)) end
end

