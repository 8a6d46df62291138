#!lua flags=allow-oom
-- A reconciler found no trace of the call. That is believed only from a check that began `settle` after the call's
-- attempt was known dead or passed its deadline, and after all that it started had ended. Until then the step is
-- checked again. If nobody can say that its processes have ended, no check is believed.
local attempts = require('lib.steps.attempts')
local attention = require('lib.steps.attention')
local clock = require('lib.core.clock')
local journal = require('lib.sessions.journal')
local places = require('lib.steps.places')
local remains = require('lib.steps.remains')

local SHORTEST_GAP, LONGEST_GAP, LONGEST_WAIT = 1000, 30000, 600000

-- Returns nothing once the attempt has left nothing that can act, and otherwise whether that may yet be reported.
---@param step Step
---@param outcome NoTraceFields
---@return 'awaited'|'unknown'|nil
local function check_remains(step, outcome)
  local kind, holder = remains.of_doubted(step)
  if not kind then return end
  local is_alive = redis.call('EXISTS', holder) == 1
  if kind == 'process' and outcome.ended or kind == 'thread' and (outcome.gone or not is_alive) then
    -- They may have acted until a moment ago, so the settle time starts again.
    step.spawned, step.dead_at = nil, clock.timers + 1
    return
  end
  return kind ~= 'stray' and is_alive and clock.timers < step.dead_at + LONGEST_WAIT and 'awaited' or 'unknown'
end

---@param args worker.not_done
---@return Settled
return function(args)
  local outcome = args.outcome
  local refusal, step, run = attempts.own(args.report)
  if refusal then return refusal end

  -- The process was seen gone before the reconciler looked, but that may have been long after the claim.
  if outcome.gone then step.dead_at = math.min(step.dead_at, outcome.settle > 0 and clock.timers or step.checked_at) end
  local left = check_remains(step, outcome)
  local believed_from = step.dead_at + outcome.settle
  local is_settled = step.checked_at >= believed_from
  local believed = is_settled and not left
  journal.record(
    run,
    { type = 'not_done', step = step.id, attempt = step.attempt, believed = believed, token = args.report.token }
  )
  attempts.acquit(step)
  if not is_settled then
    places.delay(step, math.min(believed_from, clock.timers + LONGEST_GAP))
  elseif left == 'awaited' then
    local gap = math.floor((clock.timers - step.dead_at) / 4)
    places.delay(step, clock.timers + math.min(SHORTEST_GAP + gap, LONGEST_GAP))
  elseif left then
    remains.give_up(step)
    attention.give_up(step, run)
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
