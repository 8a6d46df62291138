-- A job with a priority waits in its queue, or its tenant's line, like any other, where RQ's tools and earlier releases
-- find it. It is also listed by rank, and that list has three turns of four. So every job still comes to the head.
-- A list's `name` is a queue's, or a window's.
local keys = require('declared.keys')

local priorities = {}

local TURNS_IN_A_ROW, STREAK_SECONDS, RANKS_EACH = 3, 86400, 1e12

function priorities.put(name, job, rank) redis.call('ZADD', keys.urgent(name), rank, job) end

---@param step Step
function priorities.add(name, step)
  local rank = redis.call('HINCRBY', keys.meta(), 'lined', 1) - step.priority * RANKS_EACH
  priorities.put(name, step.job, string.format('%.0f', rank))
end

-- Returns the job's rank, if it was listed.
function priorities.take(name, job)
  local rank = redis.call('ZSCORE', keys.urgent(name), job)
  if rank then redis.call('ZREM', keys.urgent(name), job) end
  return rank
end

function priorities.any(name) return redis.call('EXISTS', keys.urgent(name)) == 1 end

-- The first job and its rank, unless it is the turn of the head.
function priorities.pop(name)
  if not priorities.any(name) then return end
  local streak = keys.urgent_streak(name)
  if redis.call('INCR', streak) > TURNS_IN_A_ROW then return redis.call('DEL', streak) and nil end
  redis.call('EXPIRE', streak, STREAK_SECONDS)
  local job, rank = unpack(redis.call('ZPOPMIN', keys.urgent(name)))
  return job, rank
end

return priorities
