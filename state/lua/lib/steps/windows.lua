-- Fair turns. A tenant has only a few jobs in a queue at a time, its window, and the rest wait in its own line. Each
-- job that leaves the window lets the next one in, at the queue's back. So tenants take turns, however much each has.
local clock = require('lib.core.clock')
local jobs = require('lib.steps.jobs')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local priorities = require('lib.steps.priorities')

local windows = {}

windows.SIZE = 8
local BORROWED_SECONDS = 600

---@param step Step
function windows.of(step)
  return step.tenant and step.origin == jobs.origin(step.queue) and step.queue .. ':' .. step.tenant
end

-- Returns the window if the job must wait behind it.
---@param step Step
function windows.enter(step)
  local window = windows.of(step)
  if window and redis.call('HLEN', keys.window(window)) >= windows.SIZE then
    redis.call('ZADD', keys.line(window), redis.call('HINCRBY', keys.meta(), 'lined', 1), step.job)
    redis.call('HINCRBY', keys.held_back(), 'lined:' .. step.queue, 1)
    return window
  end
  if window then redis.call('HSET', keys.window(window), step.job, clock.now) end
  jobs.append(step.origin, step.job, step.handler)
end

-- The job, and its rank if it has a priority.
local function next_in_line(window)
  local job, rank
  if meta.priorities then
    job, rank = priorities.pop(window)
  end
  if job and redis.call('ZREM', keys.line(window), job) == 1 then return job, rank end
  job = redis.call('ZPOPMIN', keys.line(window))[1]
  return job, job and meta.priorities and priorities.take(window, job)
end

---@param step { queue: string, origin: string? }
function windows.let_next_in(step, window)
  local job, rank = next_in_line(window)
  if not job then return end
  if rank then priorities.put(step.queue, job, rank) end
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
    if step.priority then priorities.take(window, step.job) end
  end
end

-- A job that goes ahead by its priority takes its tenant's turn early, and gets no extra one: its id keeps its place in
-- the window until it comes to the queue's head. The step goes on with a new job.
---@param step Step
function windows.borrow_turn(step)
  redis.call('SET', keys.borrowed(step.job), windows.of(step), 'EX', BORROWED_SECONDS)
  jobs.drop(step.job)
  jobs.create(step, step.origin, 'queued')
end

function windows.is_borrowed(job) return redis.call('EXISTS', keys.borrowed(job)) == 1 end

function windows.repay_turn(job)
  local window = redis.call('GETDEL', keys.borrowed(job))
  if not window or redis.call('HDEL', keys.window(window), job) == 0 then return end
  local queue = string.match(window, '^[^:]+')
  windows.let_next_in({ queue = queue, origin = jobs.origin(queue) }, window)
end

return windows
