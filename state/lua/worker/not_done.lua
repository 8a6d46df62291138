#!lua flags=allow-oom
-- A reconciler found no trace of the call. That is believed only from a check that began `settle` after the call's
-- attempt was known dead or passed its deadline. Until then the step is checked again.
local attempts = require('lib.steps.attempts')
local attention = require('lib.steps.attention')
local clock = require('lib.core.clock')
local journal = require('lib.sessions.journal')
local places = require('lib.steps.places')

local LONGEST_GAP = 30000

---@param args worker.not_done
---@return Settled
return function(args)
  local outcome = args.outcome
  local refusal, step, run = attempts.own(args.report)
  if refusal then return refusal end

  -- The process was seen gone before the reconciler looked, but that may have been long after the claim.
  if outcome.gone then step.dead_at = math.min(step.dead_at, outcome.settle > 0 and clock.timers or step.checked_at) end
  local believed_from = step.dead_at + outcome.settle
  local believed = step.checked_at >= believed_from
  journal.record(
    run,
    { type = 'not_done', step = step.id, attempt = step.attempt, believed = believed, token = args.report.token }
  )
  attempts.acquit(step)
  if not believed then
    places.delay(step, math.min(believed_from, clock.timers + LONGEST_GAP))
  else
    attention.clear_uncertainty(step)
    step.failures = (step.failures or 0) + 1
    if outcome.delay then
      places.delay(step, clock.timers + outcome.delay)
    else
      attention.park(step, run, step.cause)
    end
  end
  return attempts.settled(step, run)
end
