-- What stops a run that has not been told to stop yet: its deadline, its budget, or an ancestor that has stopped.
local backlog = require('lib.core.backlog')
local budget = require('lib.core.budget')
local children = require('lib.runs.children')
local clock = require('lib.core.clock')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local residence = require('lib.sessions.residence')
local runs = require('lib.runs.runs')
local stopping = require('lib.runs.stopping')
local usage = require('lib.runs.usage')

local guards = {}

local DEADLINES_PER_CALL, NEWER_DELAY = 50, 2000

---@param run Run
local function is_overdue(run) return run.deadline and run.deadline <= clock.timers end

-- Read before every start of a step. If it is true, the caller puts the step aside and calls `enforce`. Ancestors are
-- read only while the tree has a backlog, since a stop has otherwise reached all of it.
---@param run Run
---@param step Step?
function guards.must_stop(run, step)
  if run.stop then return false end
  return is_overdue(run)
    or run.budgeted and usage.overspent(run, not step or step.attempt == 0)
    or meta.backlog and run.parent and backlog.has(run) and children.stopped_above(run)
end

---@param run Run
function guards.follow_ancestors(run)
  local below, why = children.stopped_above(run)
  for _, each in ipairs(below or {}) do
    stopping.stop(each, assert(why))
  end
  return below ~= nil
end

---@param run Run
function guards.enforce(run)
  budget.spend(12)
  if guards.follow_ancestors(run) then return end
  local culprit, what = usage.overspent(run, true)
  ---@type Why
  local why = { status = 'failed', cause = 'budget', detail = what, compensate = true, interrupt = true }
  if not culprit or is_overdue(run) then
    culprit, why = runs.load(run.root or run.id), { status = 'cancelled', cause = 'deadline' }
  end
  if culprit then stopping.stop(culprit, why) end
  -- In a large tree that has not reached this run yet.
  if not guards.follow_ancestors(run) then stopping.stop(run, why) end
end

-- Cancel the runs whose deadline has passed. Returns whether there may be more.
function guards.fire_deadlines()
  local ids = redis.call('ZRANGEBYSCORE', keys.deadlines(), '-inf', clock.timers, 'LIMIT', 0, DEADLINES_PER_CALL)
  for _, id in ipairs(ids) do
    if not budget.has_room() then return true end
    redis.call('ZREM', keys.deadlines(), id)
    pcall(function()
      local run = assert(runs.load(id))
      if not residence.is_newer(run.session) then return guards.enforce(run) end
      redis.call('ZADD', keys.deadlines(), clock.timers + NEWER_DELAY, id)
    end)
  end
  return #ids == DEADLINES_PER_CALL
end

return guards
