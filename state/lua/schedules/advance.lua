#!lua
-- Move schedules on, each with its tick's run if it has an input, unless they have changed since they were read.
local call = require('lib.core.call')
local keys = require('declared.keys')
local schedules = require('lib.runs.schedules')

-- Returns the answer, and whether it wrote.
---@param change ScheduleChange
local function apply(change)
  local id, state, revision = change.id, change.state, schedules.state(change.id).revision
  if revision ~= change.replaces then
    return state and not change.input and revision == state.revision and 'ok' or 'stale'
  end
  local verdict, problem = 'ok', nil
  if change.input then
    verdict, problem = schedules.fire(change.input)
  end
  if problem then return problem end
  if state and verdict == 'fired' then
    state.run, state.run_partition = change.input.submission.run, call.partition
  end
  if state then schedules.save(id, state) end
  -- A damaged schedule has the revision of a missing one, and may have been removed.
  redis.call('ZADD', keys.schedules_due(), 'XX', change.look_at, id)
  return verdict, true
end

---@param args schedules.advance
---@return string[]
return function(args)
  local answers, has_written = {}, false
  for i, change in ipairs(args.changes) do
    local answer, wrote = apply(change)
    answers[i], has_written = answer, has_written or wrote == true
  end
  if has_written then schedules.note_firing() end
  return answers
end
