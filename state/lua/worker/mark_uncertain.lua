#!lua flags=allow-oom
-- End an attempt of a `never` tool that may or may not have taken effect, or the last attempt to find that out.
local attempts = require('lib.steps.attempts')
local attention = require('lib.steps.attention')

---@param args worker.mark_uncertain
---@return Settled
return function(args)
  local refusal, step, run = attempts.own(args.report, nil, args.outcome.error)
  if refusal then return refusal end

  attempts.abort(step, run, args.report, args.outcome)
  step.cut = true
  if step.mode then
    attention.give_up(step, run)
  else
    attention.mark_uncertain(step, run)
  end
  return attempts.settled(step, run)
end
