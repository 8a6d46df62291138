#!lua flags=allow-oom
-- Say what became of ticks that were sent here, and void the permits of those that have not come.
local residence = require('lib.sessions.residence')
local runs = require('lib.runs.runs')
local schedules = require('lib.runs.schedules')

---@param tick TickPermit
local function recall(tick)
  local permit = redis.call('HGET', schedules.permits(tick.id), tick.run)
  if permit and permit ~= 'open' then return permit end
  redis.call('HDEL', schedules.permits(tick.id), tick.run)
  -- Its receipt may have expired.
  return (runs.peek(tick.run) or residence.archived_run(tick.run)) and 'fired' or 'void'
end

---@param args schedules.recall
---@return string[]
return function(args)
  local answers = {}
  for i, tick in ipairs(args.ticks) do
    answers[i] = recall(tick)
  end
  return answers
end
