-- Find a step that is not where its record says, as after `rq empty`.
--include places

-- Queues are first in, first out. So a job older than its long queue's head is gone, and no search is needed.
local function in_queue(step)
  local queue, window = key.queue .. step.origin, window_of(step)
  if window and redis.call('ZSCORE', key.line .. window, step.job) then return true end
  local let_in = window and redis.call('HGET', key.window .. window, step.job)
  if redis.call('LLEN', queue) > LONG_QUEUE then
    local _, _, head_made = parse_job(redis.call('LINDEX', queue, 0))
    local _, _, made = parse_job(step.job)
    if not head_made or tonumber(head_made) <= math.max(made, let_in and let_in * 1000 + 999 or 0) then return true end
  end
  return redis.call('LPOS', queue, step.job, 'MAXLEN', LONG_QUEUE) ~= false
end

-- What is wrong with the step's place, if anything.
local function misplaced(step, run)
  local place = step.place
  if place == 'unreadable' then return 'has an unreadable record' end
  if step.wait == 'approval' and not redis.call('ZSCORE', key.approvals, step_ref(step)) then
    return 'is not listed as awaiting approval'
  end
  if step.gate and not (redis.call('ZSCORE', key.gate_line .. line_of(step), step_ref(step))
    and redis.call('ZSCORE', key.gates .. step.queue, step.gate)) then
    return "is not in its limit's line"
  end
  if place == 'parked' and not redis.call('ZSCORE', key.parked, step_ref(step)) then return 'is not listed as parked' end
  if place == 'running' and step.parent then
    local parent = load_step(step.run, step.parent)
    if not parent or parent.place ~= 'running' then return 'runs inside a tool that does not' end
  elseif place == 'running' then
    local held = redis.call('ZSCORE', key.held .. step.holder, step_ref(step))
    if not held or not redis.call('ZSCORE', key.holders, step.holder) then return 'is held by no process' end
  elseif place == 'uncertain' then
    if not redis.call('ZSCORE', key.uncertain, step_ref(step)) then return 'is not listed as uncertain' end
  elseif place == 'inbox' then
    if run.turn ~= 'inbox' then return 'waits for a turn that its run is not in line for' end
  elseif step.job then
    if redis.call('EXISTS', key.job .. step.job) == 0 then return 'has lost its job' end
    if place == 'delayed' and redis.call('ZSCORE', key.scheduled .. step.origin, step.job) then return end
    -- A stock scheduler moves a delayed job to its queue without telling the step.
    if not in_queue(step) then return 'is in no queue' end
  end
end

local function with_stock_worker(step)
  return step.place ~= 'running' and step.job and redis.pcall('HGET', key.job .. step.job, 'status') == 'started'
end

