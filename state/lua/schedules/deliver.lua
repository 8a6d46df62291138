#!lua
-- Fire ticks of schedules in other partitions, if their permits still stand.
local schedules = require('lib.runs.schedules')

---@param tick TickPermit
local function deliver(tick)
  local permit = redis.call('HGET', schedules.permits(tick.id), tick.run)
  if permit ~= 'open' then return permit or 'void' end
  -- The others are receipts that have been read, and permits of workers that came second.
  redis.call('DEL', schedules.permits(tick.id))
  local verdict, problem = schedules.fire(assert(tick.input))
  if verdict then schedules.set_permit(tick, verdict) end
  return verdict or problem
end

---@param args schedules.deliver
---@return string[]
return function(args)
  local answers = {}
  for i, tick in ipairs(args.ticks) do
    answers[i] = deliver(tick)
  end
  return answers
end
