-- Attempts that end without a report, and the nested steps that end with their tool's attempt.
local attention = require('lib.steps.attention')
local backlog = require('lib.core.backlog')
local budget = require('lib.core.budget')
local journal = require('lib.sessions.journal')
local places = require('lib.steps.places')
local steps = require('lib.steps.steps')

local interruptions = {}

-- The evidence of a call outlasts the attempts to check on it.
---@param step Step
---@param run Run
function interruptions.record(step, run, cause, detail)
  local event =
    { type = 'aborted', step = step.id, attempt = step.attempt, mode = step.mode, cause = cause, detail = detail }
  journal.record(run, event, nil, steps.payload(step, 'output'))
  if step.mode then return end
  step.cause, step.detail, step.cut = cause, detail, true
  steps.set_payload(step, 'error', nil)
end

---@param nested Step
---@param run Run
---@param why { cause: string?, detail: string?, zombie: Zombie? }
function interruptions.of_nested(nested, run, why)
  if nested.place ~= 'running' then return end
  budget.spend(15)
  interruptions.record(nested, run, why.cause, why.detail)
  if nested.replay == 'never' then
    attention.mark_uncertain(nested, run, why.zombie)
  else
    places.enqueue(nested)
  end
end

-- Until this task is done, the tool is not entered again.
---@param step Step
---@param run Run
---@param task Task
function interruptions.go_on(step, run, task)
  return backlog.scan(run, task, steps.pages(run, step), function(nested)
    if nested.parent == step.id then interruptions.of_nested(nested, run, task) end
  end)
end

-- The step's attempt is over, and so is every attempt under its lease.
---@param step Step
---@param run Run
---@param zombie Zombie?
function interruptions.inside(step, run, cause, detail, zombie)
  if not step.inner then return end
  interruptions.go_on(
    step,
    run,
    { kind = 'interrupt_nested', step = step.id, cause = cause, detail = detail, zombie = zombie }
  )
end

return interruptions
