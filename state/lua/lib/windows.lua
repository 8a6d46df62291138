-- Fair turns. A tenant has only a few jobs in a queue at a time, its window, and the rest wait in its own line. Each
-- job that leaves the window lets the next one in, at the queue's back. So tenants take turns, however much each has.
--include jobs
local WINDOW = 8

local function window_of(step)
  return step.tenant and step.origin == rq_queue(step.queue) and step.queue .. ':' .. step.tenant
end

local function append_job(origin, job)
  if redis.call('RPUSH', key.queue .. origin, job) == 1 then
    redis.call('SADD', key.queues, key.queue .. origin)
    announce(key.wake .. origin)
  end
end

local function queue_job(step)
  local window = window_of(step)
  if window and redis.call('HLEN', key.window .. window) >= WINDOW then
    redis.call('ZADD', key.line .. window, redis.call('HINCRBY', key.meta, 'lined', 1), step.job)
    return redis.call('HINCRBY', key.held_back, 'lined:' .. step.queue, 1)
  end
  if window then redis.call('HSET', key.window .. window, step.job, now) end
  append_job(step.origin, step.job)
end

local function let_next_in(step, window)
  local job = redis.call('ZPOPMIN', key.line .. window)[1]
  if not job then return end
  redis.call('HINCRBY', key.held_back, 'lined:' .. step.queue, -1)
  redis.call('HSET', key.window .. window, job, now)
  append_job(step.origin, job)
end

local function leave_window(step)
  local window = window_of(step)
  if not window then return end
  if redis.call('HDEL', key.window .. window, step.job) == 1 then return let_next_in(step, window) end
  if redis.call('ZREM', key.line .. window, step.job) == 1 then
    redis.call('HINCRBY', key.held_back, 'lined:' .. step.queue, -1)
  end
end
