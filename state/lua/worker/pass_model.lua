#!lua flags=allow-oom
-- A running model step has found out which model it uses. Take it through that model's gates, if they are open.
local gates = require('lib.steps.gates')
local steps = require('lib.steps.steps')

---@param args worker.pass_model
---@return boolean
return function(args)
  local step = steps.held_by(args.lease)
  if not step or step.model_key == args.model.key then return step ~= nil end
  if not gates.try(step, gates.of_model(args.model, step)) then return false end
  step.model_key = args.model.key
  steps.save(step)
  return true
end
