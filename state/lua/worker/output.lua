#!lua flags=allow-oom
-- Ask whether an attempt still holds its step, and if so store the end of its output.
local steps = require('lib.steps.steps')
local values = require('lib.sessions.values')

---@param args worker.output
---@return boolean
return function(args)
  local step = steps.held_by(args.lease)
  if not step then return false end
  if args.output then steps.set_payload(step, 'output', values.keep(step.session, args.output)) end
  return true
end
