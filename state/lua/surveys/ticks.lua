#!lua flags=no-writes
-- The schedules that workers' apps declare, the soonest first.
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local replies = require('declared.replies')

---@param args surveys.ticks
---@return DeclaredSchedule[]
return function(args)
  local found, scored = {}, redis.call('ZRANGE', keys.ticks(), 0, args.most - 1, 'WITHSCORES')
  for i = 1, #scored, 2 do
    local handler, name = string.match(scored[i], '^(%S+) (.*)$')
    local state = journal.decode(redis.call('HGET', keys.schedules(), name) or '{}') or {}
    found[#found + 1] =
      replies.DeclaredSchedule({ name = name, handler = handler, due = tonumber(scored[i + 1]), last_run = state.run })
  end
  return found
end
