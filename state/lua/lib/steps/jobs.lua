-- RQ's side of a step. A job is a disposable pointer: its id names the step, and when it was made.
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local channels = require('lib.core.channels')
local clock = require('lib.core.clock')
local keys = require('declared.keys')
local steps = require('lib.steps.steps')

local jobs = {}

-- Searching a longer queue would stall Redis.
jobs.LONG_QUEUE = 10000
jobs.DATA = '["perdure.consumers.stock.run",null,["' .. call.namespace .. '"],{}]'
jobs.PARKED = call.namespace .. '.parked'

-- The name of the RQ queue.
function jobs.origin(queue, lane) return call.namespace .. '.' .. queue .. (lane and '.' .. lane or '') end

local made
---@param step Step
function jobs.create(step, origin, status)
  made = made or string.format('%s%06d', clock.seconds, clock.microseconds)
  step.job, step.origin = step.run .. '-' .. string.gsub(step.id, '%.', '_') .. '-' .. made, origin
  -- A step has a deadline of its own, and a stock worker should keep nothing of a job that it ran.
  -- stylua: ignore
  redis.call('HSET', keys.job(step.job), 'data', jobs.DATA, 'origin', origin, 'status', status, 'timeout', '-1',
    'result_ttl', '0', 'description', step.handler, 'created_at', clock.iso(), 'enqueued_at', clock.iso())
end

-- A stock worker deletes the job that it ran, and reports an error if that is gone.
function jobs.drop(job, with_stock_worker)
  if with_stock_worker then return redis.call('EXPIRE', keys.job(job), 3600) end
  redis.call('DEL', keys.job(job))
end

-- Returns nothing if the job is not ours.
---@return string? run_id, string? step_id, string? made
function jobs.parse(job)
  local run_id, step_id, made_at = string.match(job, '^(run_%x+)%-([%w_]+)%-(%d+)$')
  if run_id then return run_id, (string.gsub(step_id, '_', '.')), made_at end
end

-- The step whose current job this is. The id in a queue may be stale or doubled, and the step's record wins.
function jobs.step_of(job)
  local run_id, step_id = jobs.parse(job)
  local step = run_id and steps.load(run_id, step_id)
  return step and step.job == job and step or nil
end

function jobs.append(origin, job, handler)
  if redis.call('RPUSH', keys.queue(origin), job) > 1 then return channels.wake_idle(origin, handler) end
  redis.call('SADD', keys.queues(), keys.queue(origin))
  channels.wake(origin, handler)
end

-- In a long queue the id stays, and the claim that meets it drops it.
function jobs.remove(origin, job)
  local length = redis.call('LLEN', keys.queue(origin))
  if length > jobs.LONG_QUEUE then return end
  budget.spend(length / 300)
  redis.call('LREM', keys.queue(origin), 1, job)
end

return jobs
