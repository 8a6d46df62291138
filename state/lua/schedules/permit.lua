#!lua
-- Let ticks of schedules in other partitions be delivered here.
local schedules = require('lib.runs.schedules')

---@param args schedules.permit
---@return string[]
return function(args)
  local answers = {}
  for i, tick in ipairs(args.ticks) do
    if redis.call('HEXISTS', schedules.permits(tick.id), tick.run) == 0 then schedules.set_permit(tick, 'open') end
    answers[i] = 'ok'
  end
  return answers
end
