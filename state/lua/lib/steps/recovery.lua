-- What follows an attempt that ended without a report: its process died, hung, or was stopped.
local attention = require('lib.steps.attention')
local budget = require('lib.core.budget')
local interruptions = require('lib.steps.interruptions')
local jobs = require('lib.steps.jobs')
local keys = require('declared.keys')
local places = require('lib.steps.places')
local replies = require('declared.replies')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')
local stopping = require('lib.runs.stopping')

local recovery = {}

local DEATHS_TO_PARK, HOST_LOSSES_TO_PARK, PAGE = 3, 3, 50

-- One bad step takes its neighbours with it, so only an end that nothing else can explain is counted.
-- Returns whether the step has used up its chances.
---@param step Step
local function blame(step, cause)
  if cause == 'drain' or cause == 'forgotten' or cause == 'imported' then return false end
  if not step.lane then
    step.lane = 'suspect'
  elseif step.lane == 'suspect' then
    step.lane = 'alone'
  elseif cause ~= 'lost' then
    step.deaths = (step.deaths or 0) + 1
  elseif step.lane == 'alone' then
    -- A whole worker went, and others may have been running alone on it too.
    step.lane = 'sole'
  else
    step.host_losses = (step.host_losses or 0) + 1
  end
  return (step.deaths or 0) >= DEATHS_TO_PARK or (step.host_losses or 0) >= HOST_LOSSES_TO_PARK
end

---@param step Step
---@param run Run
---@param zombie Zombie?
function recovery.interrupt(step, run, cause, detail, zombie)
  budget.spend(8)
  interruptions.inside(step, run, cause, detail, zombie)
  interruptions.record(step, run, cause, detail)
  local guilty = blame(step, cause)
  if step.replay == 'never' then
    attention.mark_uncertain(step, run, zombie)
  elseif guilty then
    attention.park(step, run, cause)
  else
    places.enqueue(step)
  end
  stopping.wind_down(run)
end

---@class Ending: Zombie
---@field ended? boolean Its process is gone, and so are the processes that it started.
---@field hung? string The holder whose process still runs it.

-- What is known of the process whose attempt is interrupted.
---@return Ending
local function ending(holder, deadline, cause)
  if cause ~= 'lost' and cause ~= 'hang' then return { deadline = 0, ended = true } end
  -- Silence is not death: the process may be cut off from Redis, and still at work.
  local process = redis.call('HGET', keys.holder(holder), 'process') or nil
  return { deadline = deadline, process = process, hung = cause == 'hang' and holder or nil }
end

-- Interrupt a holder's steps with a deadline up to `latest`, and list them. Returns whether that was all.
---@param only { if_true: (fun(step: Step): boolean), passed: integer }? It counts the steps that are left alone.
function recovery.interrupt_held(holder, latest, cause, detail, interrupted, only)
  local first = only and only.passed or 0
  local held = redis.call('ZRANGEBYSCORE', keys.held(holder), '-inf', latest, 'WITHSCORES', 'LIMIT', first, PAGE)
  for i = 1, #held, 2 do
    if not budget.has_room() then return false end
    local ref, deadline = held[i], tonumber(held[i + 1])
    local stays = false
    -- One broken run must not keep the others from being recovered. The sweep parks it.
    pcall(function()
      local step = steps.at(ref)
      if not step or step.place ~= 'running' or step.holder ~= holder then return end
      stays = only ~= nil and not only.if_true(step)
      if stays then return end
      recovery.interrupt(step, assert(runs.load(step.run)), cause, detail, ending(holder, deadline, cause))
      local will_retry = step.place == 'queued' and step.replay == 'safe'
      table.insert(
        interrupted,
        replies.Interrupted({ queue = step.queue, handler = step.handler, will_retry = will_retry })
      )
    end)
    if only and stays then
      only.passed = only.passed + 1
    else
      redis.call('ZREM', keys.held(holder), ref)
    end
  end
  return #held < 2 * PAGE
end

-- Returns whether the holder is gone. If not, it has steps left.
function recovery.release(holder, cause, detail, interrupted)
  if not recovery.interrupt_held(holder, '+inf', cause, detail, interrupted) then return false end
  for queue in string.gmatch(redis.call('HGET', keys.holder(holder), 'queues') or '', '[^,]+') do
    redis.call('SREM', keys.idle(jobs.origin(queue)), holder)
  end
  redis.call('DEL', keys.holder(holder))
  redis.call('ZREM', keys.holders(), holder)
  return true
end

return recovery
