#!lua flags=no-writes
-- One schedule, whether or not it exists, and the time.
local clock = require('lib.core.clock')
local keys = require('declared.keys')
local replies = require('declared.replies')
local schedules = require('lib.runs.schedules')

---@param args schedules.find
---@return FoundSchedule
return function(args)
  local known = {}
  for _, handler in ipairs(args.handlers) do
    if redis.call('HEXISTS', keys.routes(), handler) == 1 then known[#known + 1] = handler end
  end
  return replies.FoundSchedule({ stored = schedules.stored(args.id), time = clock.timers, known = known })
end
