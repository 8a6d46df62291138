#!lua flags=allow-oom
-- End an attempt that may be made again, and delay its step.
local attempts = require('lib.steps.attempts')
local clock = require('lib.core.clock')
local places = require('lib.steps.places')

---@param args worker.back_off
---@return Settled
return function(args)
  local outcome = args.outcome
  local refusal, step, run = attempts.own(args.report, not outcome.cut and 'no effect' or nil, outcome.error)
  if refusal then return refusal end

  attempts.abort(step, run, args.report, outcome)
  local counter = step.mode == 'reconcile' and 'checks' or 'failures'
  if outcome.counted > 0 then step[counter] = (step[counter] or 0) + outcome.counted end
  if outcome.unusable then step.unusable = outcome.unusable end
  if outcome.delay > 0 then
    places.delay(step, clock.timers + outcome.delay)
  else
    places.enqueue(step)
  end
  return attempts.settled(step, run)
end
