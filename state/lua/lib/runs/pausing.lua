-- While a run is paused, no step of it or of its descendants starts. Each is held when it comes to be admitted.
local backlog = require('lib.core.backlog')
local budget = require('lib.core.budget')
local keys = require('declared.keys')
local places = require('lib.steps.places')
local runs = require('lib.runs.runs')
local scans = require('lib.core.scans')
local steps = require('lib.steps.steps')

local pausing = {}

-- The run or the ancestor that is paused, if any. Ask only if `meta.pauses` is set.
---@param run Run
---@return Run?
function pausing.pauser(run)
  for _, each in ipairs(runs.lineage(run)) do
    if each.paused then return each end
  end
end

-- Returns whether the step is held.
---@param step Step
---@param run Run
function pausing.hold(step, run)
  local pauser = pausing.pauser(run)
  if not pauser then return false end
  places.move(step, 'waiting')
  step.wait, step.paused_by = 'pause', pauser.id
  steps.save(step)
  redis.call('SADD', keys.paused(pauser.id), steps.ref(step))
  return true
end

---@param run Run
---@param task Task
function pausing.release(run, task)
  if run.paused then return end
  backlog.scan(run, task, scans.members(keys.paused(run.id)), function(ref)
    local run_id, step_id = steps.split(ref)
    redis.call('SREM', keys.paused(run.id), ref)
    places.wake(run_id, step_id, 'pause')
    budget.spend(8)
  end)
end

---@param run Run
function pausing.resume(run)
  run.paused = nil
  runs.save(run)
  pausing.release(run, { kind = 'release_paused' })
end

return pausing
