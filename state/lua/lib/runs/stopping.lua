-- A run that is failing or cancelled has `stop` set, and starts nothing but reconcilers and undoing. It ends once
-- nothing of it may still be having an effect.
local attention = require('lib.steps.attention')
local backlog = require('lib.core.backlog')
local budget = require('lib.core.budget')
local channels = require('lib.core.channels')
local children = require('lib.runs.children')
local effects = require('lib.steps.effects')
local ending = require('lib.runs.ending')
local interruptions = require('lib.steps.interruptions')
local keys = require('declared.keys')
local pausing = require('lib.runs.pausing')
local places = require('lib.steps.places')
local runs = require('lib.runs.runs')
local scans = require('lib.core.scans')
local signals = require('lib.runs.signals')
local steps = require('lib.steps.steps')
local turns = require('lib.runs.turns')
local undo = require('lib.runs.undo')

local stopping = {}

---@class Why
---@field status 'failed'|'cancelled'
---@field compensate? boolean
---@field interrupt? boolean Also take running steps from their workers, as a cancellation always does.
---@field reason? string A payload.
---@field cause? string
---@field detail? string

-- What keeps a stopping run from ending: a step at work, or one that is held for an operator.
local BUSY, HELD = 1, 2
local FEW_STEPS = 20

---@param step Step
function stopping.stop_step(step)
  local unseen = places.has_unseen(step) and step.unseen
  step.unseen, step.unseen_since = nil, nil
  places.leave(step)
  -- An open question is withdrawn, and a refusal has had its effect. A retry asks anew.
  if step.approval and step.approval.decision ~= 'approved' then step.approval = nil end
  places.set_aside(step, 'stopped')
  if step.effect then
    effects.release(step)
    steps.save(step)
  end
  if not unseen then return end
  signals.give_back_unseen(assert(runs.load(step.run)), { kind = 'give_back_signals', step = step.id, unseen = unseen })
end

-- Stop a step if it has not started. Returns BUSY, HELD or nothing. It is loaded here, since stopping one step may
-- wake another.
---@param run Run
function stopping.settle(run, id)
  local step = steps.load(run.id, id)
  budget.spend(step and step.place ~= 'stopped' and step.place ~= 'running' and 6 or 1)
  if not step or step.place == 'stopped' and not step.undoes then return end
  -- A nested step's reconciler is reached only through its parent's tool, which will not run again.
  if step.mode == 'reconcile' and step.place ~= 'running' and (step.parent or step.place == 'parked') then
    attention.hold(step, run)
  end
  if step.place == 'uncertain' then return HELD end
  if step.place == 'running' or step.mode == 'reconcile' or step.undoes then return BUSY end
  stopping.stop_step(step)
end

-- A run with many steps lists those that block it, so that the end of each does not cost a look at all the others.
---@param run Run
local function first_listed_blocker(run)
  local list = keys.blockers(run.id)
  while not budget.is_spent() do
    local id, listed = unpack(redis.call('ZRANGE', list, 0, 0, 'WITHSCORES'))
    if not id then return end
    local blocker = stopping.settle(run, id)
    if blocker == tonumber(listed) then return blocker end
    if blocker then
      redis.call('ZADD', list, blocker, id)
    else
      redis.call('ZREM', list, id)
    end
  end
  backlog.add(run, { kind = 'stop_steps' })
  return BUSY
end

---@param run Run
---@param task Task
local function list_blockers(run, task)
  if not task.cursor then redis.call('UNLINK', keys.blockers(run.id)) end
  local finished = backlog.scan(run, task, steps.pages(run), function(step)
    if step.place == 'stopped' then return end
    local blocker = stopping.settle(run, step.id)
    if blocker then redis.call('ZADD', keys.blockers(run.id), blocker, step.id) end
  end)
  if not finished then return BUSY end
  return redis.call('EXISTS', keys.blockers(run.id)) == 1 and first_listed_blocker(run) or nil
end

-- Only a whole pass over the steps can find that nothing blocks the run.
---@param run Run
---@param pass Task? A pass that is under way.
local function find_blocker(run, pass)
  if redis.call('HLEN', keys.steps(run.id)) <= FEW_STEPS then
    local worst
    for _, id in ipairs(redis.call('HKEYS', keys.steps(run.id))) do
      local blocker = stopping.settle(run, id)
      worst = blocker and math.min(blocker, worst or HELD) or worst
    end
    return worst
  end
  if pass then return list_blockers(run, pass) end
  if backlog.has(run, 'stop_steps') or backlog.has(run, 'delete_steps') then return BUSY end
  -- Undoing began after such a pass, and has one step at a time.
  if (run.undone or 0) > 0 then return stopping.settle(run, 'undo.' .. run.undone) end
  return first_listed_blocker(run) or list_blockers(run, { kind = 'stop_steps' })
end

-- Returns whether they are all gone.
---@param run Run
---@param task Task
function stopping.delete_steps(run, task)
  return backlog.scan(run, task, steps.pages(run), function(step)
    if step.place == 'stopped' then steps.delete(step) end
    budget.spend(2)
  end)
end

-- Call after any change to a run's steps.
---@param run Run
---@param pass Task?
function stopping.wind_down(run, pass)
  if not run.stop then return end
  local blocker = find_blocker(run, pass)
  if blocker == BUSY or run.giving_back and backlog.has(run) then return end
  if blocker or children.any_left(run.id) then
    -- A cancelled run does not keep its session waiting for an operator.
    if
      run.stop == 'cancelled'
      and run.turn == 'active'
      and (blocker or redis.call('EXISTS', keys.attention(run.id)) == 1)
    then
      run.turn = nil
      runs.save(run)
      turns.pass_on(run.session)
    end
    local root = blocker and run.root and runs.load(run.root)
    return root and stopping.wind_down(root)
  end
  if run.compensate and undo.go_on(run) then return end
  if run.stop == 'cancelled' or run.undone then
    if not stopping.delete_steps(run, { kind = 'delete_steps' }) then return end
    redis.call('UNLINK', keys.halted(run.id))
  end
  redis.call('UNLINK', keys.blockers(run.id))
  local ancestor = ending.finish(run, run.stop)
  if ancestor then stopping.wind_down(ancestor) end
end

-- Take a running step from its worker, unless that could leave an effect unrecorded.
---@param step Step
---@param run Run
---@param task Task?
function stopping.revoke(step, run, task)
  if step.place ~= 'running' or step.parent or step.replay == 'never' or step.mode == 'reconcile' then return end
  if step.undoes or step.undo or step.effect then return end
  local function must_finish(nested)
    return nested.parent == step.id and nested.place == 'running' and (nested.replay == 'never' or nested.mode)
  end
  if step.inner then
    local finished, found =
      backlog.scan(run, task or { kind = 'revoke', step = step.id }, steps.pages(run, step), must_finish)
    if found or not finished then return end
  end
  budget.spend(10)
  interruptions.inside(step, run, 'cancelled')
  interruptions.record(step, run, 'cancelled')
  redis.call('SADD', keys.revoked(step.holder), steps.ref(step) .. '@' .. step.fence)
  redis.call('EXPIRE', keys.revoked(step.holder), 60)
  channels.announce(keys.halt(step.holder))
  stopping.stop_step(step)
end

---@param run Run
---@param task Task
function stopping.revoke_steps(run, task)
  backlog.scan(run, task, steps.pages(run), function(step) stopping.revoke(step, run) end)
end

-- Whether stopping the run for this reason would change anything.
---@param run Run
---@param why Why
local function adds_to(why, run)
  local interrupts = why.interrupt or why.status == 'cancelled'
  return not run.status and (not run.stop or why.compensate and not run.compensate or interrupts and not run.interrupt)
end

---@param why Why
local function stop_child(id, why, is_affected)
  local child = runs.peek(id)
  budget.spend(1)
  if not (child and adds_to(why, child) and (not is_affected or is_affected(child))) then return end
  budget.spend(12)
  -- One damaged child must not keep the others going.
  pcall(stopping.stop, child, why)
end

---@param run Run
---@param task Task
function stopping.stop_children(run, task)
  local why = children.inherited(run)
  backlog.scan(run, task, scans.members(keys.children(run.id)), function(id) stop_child(id, why) end)
end

-- Nothing that a tool started outlives it. With no `ids`, all of the run's children are looked at.
---@param run Run
---@param task Task
function stopping.cancel_orphans(run, task, ids)
  local pages = ids and function() return '0', ids end or scans.members(keys.children(run.id))
  backlog.scan(
    run,
    task,
    pages,
    function(id) stop_child(id, { status = 'cancelled', cause = 'parent' }, children.is_orphan) end
  )
end

-- Stop a run and its descendants. Those that this script does not reach are held by `guards.must_stop`.
---@param run Run
---@param why Why
function stopping.stop(run, why)
  -- Or its compensations would wait.
  if run.paused and why.status == 'cancelled' then pausing.resume(run) end
  if not adds_to(why, run) then return stopping.wind_down(run) end
  if not run.stop then
    run.stop, run.cause, run.detail, run.interrupt = why.status, why.cause, why.detail, nil
    if why.reason then redis.call('HSET', keys.run(run.id), 'error', why.reason) end
  end
  run.compensate = run.compensate or why.compensate or nil
  run.interrupt = run.interrupt or why.interrupt or why.status == 'cancelled' or nil
  runs.save(run)
  if run.interrupt then stopping.revoke_steps(run, { kind = 'revoke_steps' }) end
  stopping.stop_children(run, { kind = 'stop_children' })
  stopping.wind_down(run)
end

return stopping
