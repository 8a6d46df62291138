-- Move due steps from RQ's scheduled registry to their queue.
local budget = require('lib.core.budget')
local clock = require('lib.core.clock')
local jobs = require('lib.steps.jobs')
local keys = require('declared.keys')
local places = require('lib.steps.places')
local positions = require('lib.core.positions')

local timers = {}

local PER_CALL = 100

local function fire(job)
  local step = jobs.step_of(job)
  if step and step.place == 'delayed' then places.enqueue(step) end
end

-- Returns the milliseconds until the queue's next timer, if it has one.
function timers.fire(queue)
  local origin = jobs.origin(queue)
  local scheduled, until_now = keys.scheduled(origin), string.format('%.3f', clock.timers / 1000)
  local first = positions.score(scheduled, 0)
  if first and first <= tonumber(until_now) then
    for _, job in ipairs(redis.call('ZRANGEBYSCORE', scheduled, '-inf', until_now, 'LIMIT', 0, PER_CALL)) do
      if not budget.has_room() then break end
      budget.spend(3)
      pcall(fire, job)
      -- Someone else's job goes to the queue too, as RQ's own scheduler would move it.
      if redis.call('ZREM', scheduled, job) == 1 and not jobs.parse(job) then
        redis.call('RPUSH', keys.queue(origin), job)
      end
    end
    first = positions.score(scheduled, 0)
  end
  return first and math.max(0, math.ceil(first * 1000 - clock.timers))
end

return timers
