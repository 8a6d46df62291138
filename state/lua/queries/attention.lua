#!lua flags=no-writes
-- One stretch of the steps that wait for an operator, longest first.
local keys = require('declared.keys')
local positions = require('lib.core.positions')
local replies = require('declared.replies')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')

local STRETCH = 300

---@param args queries.attention
---@return Stretch
return function(args)
  local indexes = { parked = keys.parked(), uncertain = keys.uncertain(), approvals = keys.approvals() }
  indexes.questions = args.session and keys.questions_in(args.session) or keys.questions()
  local found, stretch =
    {}, positions.after(args.group and keys.parked_group(args.group) or indexes[args.index], args.after, STRETCH)
  for _, at in ipairs(stretch) do
    if args.latest and tonumber(string.sub(at, 1, 14)) > args.latest then
      return replies.Stretch({ positions = found })
    end
    local run_id, step_id = steps.split(positions.member(at))
    local run, step = runs.load(run_id), args.cause and steps.load(run_id, step_id)
    if run and runs.in_scope(run, args.scope) and (not step or step.cause == args.cause) then found[#found + 1] = at end
    if #found == args.limit then return replies.Stretch({ positions = found, last = at }) end
  end
  return replies.Stretch({ positions = found, last = stretch[STRETCH] })
end
