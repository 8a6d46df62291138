#!lua flags=allow-oom
-- A running model step has found out which model it uses. Take it through that model's gates, if they are open.
local gates = require('lib.steps.gates')
local steps = require('lib.steps.steps')

---@param args worker.pass_model
---@return boolean
return function(args)
  local step = steps.held_by(args.lease)
  if not step or step.model_key == args.model.key then return step ~= nil end
  local found = gates.of_model(args.model, step)
  if gates.first_closed(found) then return false end
  gates.pass(step, found)
  step.model_key = args.model.key
  steps.save(step)
  return true
end
