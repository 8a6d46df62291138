#!lua flags=no-writes
-- Whether a result of an attempt would still finish its step.
local attempts = require('lib.steps.attempts')
local steps = require('lib.steps.steps')

---@param args worker.may_count
---@return boolean
return function(args)
  local step = steps.load(args.lease.run, args.lease.step)
  return step and attempts.may_report_late(step, args.lease, 'result') or false
end
