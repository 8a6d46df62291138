#!lua flags=no-writes
-- A page of the schedules that are due. It reserves nothing, so a worker's death delays none of them.
local clock = require('lib.core.clock')
local keys = require('declared.keys')
local positions = require('lib.core.positions')
local replies = require('declared.replies')
local schedules = require('lib.runs.schedules')

local PAGE = 100

---@param args schedules.due
---@return DueSchedules
return function(args)
  local count, ids = redis.call('ZCOUNT', keys.schedules_due(), '-inf', clock.timers), {}
  if count > 0 then
    local first = PAGE * math.floor(args.place * math.ceil(count / PAGE))
    ids = redis.call('ZRANGE', keys.schedules_due(), first, math.min(first + PAGE, count) - 1)
  end
  return replies.DueSchedules({
    schedules = schedules.several(ids),
    time = clock.timers,
    seen = schedules.busy_since(),
    next_look = positions.score(keys.schedules_due(), 0),
  })
end
