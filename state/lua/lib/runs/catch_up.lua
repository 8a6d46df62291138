-- Go on with the backlog. A task may be long out of date, so each looks at the state that it finds.
local backlog = require('lib.core.backlog')
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local children = require('lib.runs.children')
local clock = require('lib.core.clock')
local erasing = require('lib.sessions.erasing')
local interruptions = require('lib.steps.interruptions')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local pausing = require('lib.runs.pausing')
local resuming = require('lib.runs.resuming')
local runs = require('lib.runs.runs')
local signals = require('lib.runs.signals')
local steps = require('lib.steps.steps')
local stopping = require('lib.runs.stopping')
local turns = require('lib.runs.turns')
local undo = require('lib.runs.undo')

local catch_up = {}

---@type table<string, fun(run: Run, task: Task)>
local TASKS = {}

function TASKS.start_steps(run, task) turns.start_steps(run, task) end

function TASKS.queue_calls(run, task) turns.queue_calls(run, task) end

function TASKS.resume_children(run, task) resuming.resume_children(run, task) end

function TASKS.requeue_own(run, task) resuming.requeue(run, task) end

function TASKS.requeue_descendants(run, task) resuming.requeue(run, task) end

function TASKS.release_paused(run, task) pausing.release(run, task) end

function TASKS.cancel_orphans(run, task) stopping.cancel_orphans(run, task) end

function TASKS.offer_signals(run, task) signals.offer(run, task) end

function TASKS.give_back_signals(run, task) signals.give_back_unseen(run, task) end

function TASKS.sort_effects(run, task)
  if run.stop then undo.sort(run, task) end
end

function TASKS.stop_children(run, task)
  if run.stop then stopping.stop_children(run, task) end
end

function TASKS.revoke_steps(run, task)
  if run.stop then stopping.revoke_steps(run, task) end
end

function TASKS.revoke(run, task)
  local step = run.stop and steps.load(run.id, task.step)
  if step then stopping.revoke(step, run, task) end
end

function TASKS.delete_steps(run, task)
  if run.stop == 'cancelled' or run.stop and run.undone then stopping.delete_steps(run, task) end
end

function TASKS.interrupt_nested(run, task)
  local step = steps.load(run.id, task.step)
  if step and step.place ~= 'running' then interruptions.go_on(step, run, task) end
end

function TASKS.report_to_parent(run)
  local parent = redis.call('SISMEMBER', keys.children(run.parent), run.id) == 1 and runs.peek(run.parent)
  local ancestor = parent and children.report(run, parent)
  if ancestor then stopping.wind_down(ancestor) end
  if not backlog.has(run, 'report_to_parent') then redis.call('UNLINK', keys.undo(run.id)) end
end

---@param task Task
local function perform(task)
  if task.kind == 'erase' then return erasing.go_on(task) end
  local run = runs.peek(task.run)
  if not run then return end
  if task.kind == 'stop_steps' then return stopping.wind_down(run, task) end
  TASKS[task.kind](run, task)
  if not backlog.has(run, task.kind, task.step) then stopping.wind_down(run) end
end

-- One tree's share of this script. Returns whether the tree has no backlog left.
local function work_on(root)
  local tasks = keys.tasks(root)
  while not budget.is_spent() do
    local name, json = unpack(redis.call('HRANDFIELD', tasks, 1, 'WITHVALUES') or {})
    if not name then break end
    redis.call('HDEL', tasks, name)
    budget.spend(3)
    -- A task that fails is dropped, so that it cannot block the others. The sweep stops what it left going.
    pcall(perform, cjson.decode(json))
  end
  if redis.call('EXISTS', tasks) == 1 then
    redis.call('ZADD', keys.backlog(), clock.now_text, root)
    return false
  end
  redis.call('ZREM', keys.backlog(), root)
  if redis.call('EXISTS', keys.backlog()) == 0 then
    meta.backlog = redis.call('HDEL', keys.meta(), 'backlog') and false
  end
  return true
end

-- Trees take turns. Returns whether any has work left.
function catch_up.any()
  while meta.backlog and not budget.is_spent() do
    work_on(redis.call('ZRANGE', keys.backlog(), 0, 0)[1] or '')
  end
  return meta.backlog and true
end

-- For a client's own request, which so needs no worker, and is complete when it returns even if some workers are of a
-- release that knows no backlog. The call is sent again until the tree is done, with `bookmark.done` set.
function catch_up.finish(root)
  if not meta.backlog or work_on(root) then return end
  call.bookmark.done = root
  call.again()
end

return catch_up
