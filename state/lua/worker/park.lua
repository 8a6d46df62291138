#!lua flags=allow-oom
-- End an attempt, and put its step in the dead-letter queue.
local attempts = require('lib.steps.attempts')
local attention = require('lib.steps.attention')

---@param args worker.park
---@return Settled
return function(args)
  local refusal, step, run = attempts.own(args.report, not args.outcome.cut and 'no effect' or nil, args.outcome.error)
  if refusal then return refusal end

  attempts.abort(step, run, args.report, args.outcome)
  step.acceptable = args.outcome.acceptable
  attention.park(step, run, args.outcome.cause)
  return attempts.settled(step, run)
end
