#!lua flags=allow-oom
-- A model step's gates were closed. Free its worker, and have the next claim take it to their line.
local attempts = require('lib.steps.attempts')
local places = require('lib.steps.places')

---@param args worker.hold_back
---@return Settled
return function(args)
  local refusal, step, run = attempts.own(args.report)
  if refusal then return refusal end

  attempts.note_wait(step, run, args.report)
  attempts.acquit(step)
  step.resumed, step.model = true, args.outcome.model
  places.enqueue(step)
  return attempts.settled(step, run)
end
