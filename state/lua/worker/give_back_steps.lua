#!lua flags=allow-oom
-- Hand back attempts that their process has finished with, and whose end the store has forgotten.
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local recovery = require('lib.steps.recovery')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')

---@param args worker.give_back_steps
return function(args)
  for _, attempt in ipairs(args.attempts) do
    local run_id, step_id, fence = string.match(attempt, '^([^:]+):(.*)@(.*)$')
    local step = steps.held_by({ run = run_id, step = step_id, fence = fence })
    if step and step.holder == args.holder then
      if not budget.has_room() then call.again() end
      recovery.interrupt(step, assert(runs.load(run_id)), 'forgotten')
    end
  end
end
