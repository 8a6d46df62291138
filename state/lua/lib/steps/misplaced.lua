-- Find a step that is not where its record says, as after `rq empty`.
local budget = require('lib.core.budget')
local jobs = require('lib.steps.jobs')
local keys = require('declared.keys')
local lines = require('lib.steps.lines')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')
local windows = require('lib.steps.windows')

local misplaced = {}

-- Queues are first in, first out. So a job older than its long queue's head is gone, and no search is needed.
---@param step Step
local function in_queue(step)
  local queue, window = keys.queue(step.origin), windows.of(step)
  if window and redis.call('ZSCORE', keys.line(window), step.job) then return true end
  local let_in, length = window and redis.call('HGET', keys.window(window), step.job), redis.call('LLEN', queue)
  if length > jobs.LONG_QUEUE then
    local head_made, made = select(3, jobs.parse(redis.call('LINDEX', queue, 0))), select(3, jobs.parse(step.job))
    if not head_made or tonumber(head_made) <= math.max(made, let_in and let_in * 1000 + 999 or 0) then return true end
  end
  budget.spend(math.min(length, jobs.LONG_QUEUE) / 300)
  return redis.call('LPOS', queue, step.job, 'MAXLEN', jobs.LONG_QUEUE) ~= false
end

-- What is wrong with the step's place, if anything.
---@param step Step
---@param run Run
function misplaced.problem(step, run)
  local place, ref = step.place, steps.ref(step)
  local function listed(index) return redis.call('ZSCORE', index, ref) end
  if place == 'unreadable' then return 'has an unreadable record' end
  if step.wait == 'approval' and not listed(keys.approvals()) then return 'is not listed as awaiting approval' end
  if step.wait == 'question' and not listed(keys.questions()) then return 'is not listed as a question' end
  if step.wait == 'pause' and not (runs.peek(step.paused_by) or {}).paused then return 'waits out no pause' end
  if
    step.gate
    and not (listed(lines.key(step.queue, step.gate)) and redis.call('ZSCORE', keys.gates(step.queue), step.gate))
  then
    return "is not in its limit's line"
  end
  if place == 'parked' and not listed(keys.parked()) then return 'is not listed as parked' end
  if place == 'running' and step.parent then
    if (steps.load(step.run, step.parent) or {}).place ~= 'running' then return 'runs inside a tool that does not' end
  elseif place == 'running' then
    local is_held = listed(keys.held(step.holder)) and redis.call('ZSCORE', keys.holders(), step.holder)
    if not is_held then return 'is held by no process' end
  elseif place == 'uncertain' then
    if not listed(keys.uncertain()) then return 'is not listed as uncertain' end
  elseif place == 'inbox' then
    if run.turn ~= 'inbox' then return 'waits for a turn that its run is not in line for' end
  elseif step.job then
    if redis.call('EXISTS', keys.job(step.job)) == 0 then return 'has lost its job' end
    if place == 'delayed' and redis.call('ZSCORE', keys.scheduled(step.origin), step.job) then return end
    -- A stock scheduler moves a delayed job to its queue without telling the step.
    if not in_queue(step) then return 'is in no queue' end
  end
end

---@param step Step
function misplaced.is_with_stock_worker(step)
  return step.place ~= 'running' and step.job and redis.pcall('HGET', keys.job(step.job), 'status') == 'started'
end

return misplaced
