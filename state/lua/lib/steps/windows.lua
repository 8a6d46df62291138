-- Fair turns. A tenant has only a few jobs in a queue at a time, its window, and the rest wait in its own line. Each
-- job that leaves the window lets the next one in, at the queue's back. So tenants take turns, however much each has.
local clock = require('lib.core.clock')
local jobs = require('lib.steps.jobs')
local keys = require('declared.keys')

local windows = {}

windows.SIZE = 8

---@param step Step
function windows.of(step)
  return step.tenant and step.origin == jobs.origin(step.queue) and step.queue .. ':' .. step.tenant
end

---@param step Step
function windows.enter(step)
  local window = windows.of(step)
  if window and redis.call('HLEN', keys.window(window)) >= windows.SIZE then
    redis.call('ZADD', keys.line(window), redis.call('HINCRBY', keys.meta(), 'lined', 1), step.job)
    return redis.call('HINCRBY', keys.held_back(), 'lined:' .. step.queue, 1)
  end
  if window then redis.call('HSET', keys.window(window), step.job, clock.now) end
  jobs.append(step.origin, step.job, step.handler)
end

---@param step Step
function windows.let_next_in(step, window)
  local job = redis.call('ZPOPMIN', keys.line(window))[1]
  if not job then return end
  redis.call('HINCRBY', keys.held_back(), 'lined:' .. step.queue, -1)
  redis.call('HSET', keys.window(window), job, clock.now)
  jobs.append(step.origin, job)
end

---@param step Step
function windows.leave(step)
  local window = windows.of(step)
  if not window then return end
  if redis.call('HDEL', keys.window(window), step.job) == 1 then return windows.let_next_in(step, window) end
  if redis.call('ZREM', keys.line(window), step.job) == 1 then
    redis.call('HINCRBY', keys.held_back(), 'lined:' .. step.queue, -1)
  end
end

return windows
