-- A step's end, and what follows it.
local backlog = require('lib.core.backlog')
local budget = require('lib.core.budget')
local children = require('lib.runs.children')
local clock = require('lib.core.clock')
local effects = require('lib.steps.effects')
local ending = require('lib.runs.ending')
local handoffs = require('lib.sessions.handoffs')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local listeners = require('lib.runs.listeners')
local memos = require('lib.steps.memos')
local meta = require('lib.core.meta')
local places = require('lib.steps.places')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')
local stopping = require('lib.runs.stopping')
local undo = require('lib.runs.undo')
local values = require('lib.sessions.values')

local completion = {}

---@alias Starter fun(step: Step, run: Run) What to do with a step that may run now.

local BATCH = 200

-- An operation has ended. A step that gets further each time is not in a loop of crashes.
---@param run Run
local function wake_outer(run, id)
  local outer = steps.load(run.id, id)
  if outer and (outer.deaths or outer.host_losses) then
    outer.deaths, outer.host_losses = nil, nil
    steps.save(outer)
  end
  if outer and outer.wait == 'inner' then places.enqueue(outer) end
end

---@param step Step
---@param run Run
local function end_nested(step, run, entry, problem)
  -- Then its tool is still in the attempt that began it, and needs no waking.
  local is_first_try = step.place == 'running' and step.attempt == 1 and not (step.mode or step.cut or meta.backlog)
  places.leave(step)
  steps.delete(step, is_first_try and not (problem or step.cause))
  local memo = assert(memos.load(run.id, step.id), 'a nested step has no memo')
  memo.attempt, memo.entry, memo.failed = step.attempt, entry, problem and true
  memos.save(run.id, step.id, memo)
  if problem then redis.call('HSET', memos.key(run.id, step.id), step.id .. ':error', problem) end
  if not is_first_try then wake_outer(run, step.parent) end
end

-- A harness that has called one of perdure's tools waits for its result.
---@param step Step
---@param run Run
local function tell_caller(step, run, entry)
  local memo = memos.load(run.id, step.id)
  if not memo then return end
  memo.entry = entry
  memos.save(run.id, step.id, memo)
  wake_outer(run, step.caller)
end

-- Store the calls of a long response that this script has no time to queue.
---@param run Run
---@param specs StepSpec[]
local function queue_later(run, specs, first)
  local ids, records, inputs = {}, {}, {}
  for i = first, #specs do
    local step = steps.new(run, specs[i].id, specs[i].handler, specs[i].queue)
    step.place, step.since, ids[#ids + 1] = 'inbox', clock.now, step.id
    records[#records + 1], records[#records + 2] = step.id, cjson.encode(step)
    inputs[#inputs + 1], inputs[#inputs + 2] = step.id .. ':input', values.keep(run.session, specs[i].input) or ''
    if #records == BATCH or i == #specs then
      redis.call('HSET', keys.steps(run.id), unpack(records))
      redis.call('HSET', keys.run(run.id), unpack(inputs))
      records, inputs = {}, {}
    end
  end
  backlog.add(run, { kind = 'queue_calls', step = ids[1], steps = ids })
end

-- The last step of a round to finish starts `run.next`, so parallel steps need not know of each other. With
-- nothing left to start, its result is the run's.
---@param run Run
---@param specs StepSpec[]
---@param following StepSpec?
---@param start Starter
local function go_on(run, entry, specs, following, start)
  following = following or run.next
  local round_over = #specs == 0 and not meta.exists(keys.steps(run.id))
  if round_over and not following then
    run.result = entry
    if run.stop ~= 'cancelled' then
      local ancestor = ending.finish(run, 'done', start)
      return ancestor and stopping.wind_down(ancestor)
    end
  elseif round_over then
    specs, following = { following }, nil
  end
  if following ~= run.next then
    run.next = following
    runs.save(run)
  end
  for i, spec in ipairs(specs) do
    if i > 1 then budget.spend(5) end
    if i > 1 and budget.is_spent() then return queue_later(run, specs, i) end
    local step = steps.new(run, spec.id, spec.handler, spec.queue)
    if spec.input then steps.set_payload(step, 'input', values.keep(run.session, spec.input)) end
    start(step, run)
  end
end

-- Write a step's marker and start what follows. The caller winds a stopping run down.
---@param step Step
---@param run Run
---@param marker Event With hash, ok and token.
---@param successors { spawn: StepSpec[]?, next: StepSpec? }
---@param start Starter?
function completion.complete(step, run, marker, result, excerpt, successors, start)
  marker.step, marker.attempt = step.id, step.attempt
  if step.mode or step.harness or step.undoes or step.acts_as or step.effect or step.edits then
    marker.mode, marker.harness, marker.edits = step.mode, step.harness, step.edits
    marker.undoes, marker.acts_as, marker.effect = step.undoes, step.acts_as, step.effect
  end
  if step.undo then marker.undoable = true end
  local entry = journal.record(run, marker, result, excerpt)
  if step.parent then return end_nested(step, run, entry) end

  if step.undo and marker.ok and not marker.reused then undo.remember(step, entry) end
  local orphans = step.inner and redis.call('EXISTS', keys.children(run.id)) == 1 and children.left_by(step)
  places.leave(step)
  steps.delete(step)
  if step.effect then
    step.cut = nil
    effects.release(step, marker.ok and entry)
  end
  if step.caller then tell_caller(step, run, entry) end
  if orphans then stopping.cancel_orphans(run, { kind = 'cancel_orphans' }, orphans.ids) end
  if step.undoes or step.caller or run.status then return end
  go_on(run, entry, successors.spawn or {}, successors.next, start or places.enqueue)
end

-- The marker's result is the input of the task's next step. What was done before can no longer be undone.
---@param run Run
---@param commit CommitFields
local function restart(run, commit, marker)
  marker.restarts, commit.next.input = true, commit.result
  if not run.stop then redis.call('UNLINK', keys.undo(run.id), listeners.keys_of(run.id)) end
end

---@param step Step
---@param run Run
---@param commit CommitFields
---@param start Starter?
function completion.commit(step, run, commit, token, spent, start)
  local marker = { type = 'marker', hash = commit.hash, ok = commit.ok, token = token, usage = spent }
  if commit.observed then marker.observed = commit.observed end
  if commit.attachments then marker.attachments = commit.attachments end
  if commit.handed then handoffs.store(run.session, commit.handed) end
  if commit.restarts then restart(run, commit, marker) end
  if commit.incomplete then run.incomplete = commit.incomplete end
  local result, excerpt = values.keep(run.session, commit.result), values.keep(run.session, commit.excerpt)
  completion.complete(step, run, marker, result, excerpt, commit, start)
end

-- The step definitely failed, and gets no marker. Its tool's caller is told, or its run fails.
---@param step Step
---@param run Run
function completion.fail(step, run, reason)
  if step.parent then return end_nested(step, run, nil, reason) end
  stopping.stop_step(step)
  stopping.stop(run, { status = 'failed', reason = reason, compensate = true })
end

return completion
