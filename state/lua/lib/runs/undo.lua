-- Compensation. A run lists its finished effects that can be undone, and a child hands its list to its parent.
local budget = require('lib.core.budget')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local places = require('lib.steps.places')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')
local values = require('lib.sessions.values')

local undo = {}

local BATCH = 500

---@param step Step
function undo.remember(step, entry)
  ---@type Undoable
  local done =
    { run = step.run, id = step.id, session = step.session, entry = entry, handler = step.undo, queue = step.queue }
  done.effect = step.effect
  steps.set_payload(step, 'undo_input', steps.payload(step, 'input'))
  redis.call('RPUSH', keys.undo(step.run), cjson.encode(done))
end

-- Returns whether the parent has all of them now.
---@param child Run
---@param parent Run
function undo.hand_over(child, parent)
  repeat
    local listed = redis.call('LPOP', keys.undo(child.id), BATCH)
    if not listed then return true end
    redis.call('RPUSH', keys.undo(parent.id), unpack(listed))
    budget.spend(#listed / 5)
  until #listed == BATCH and budget.is_spent()
  return false
end

-- Start the step that undoes the latest effect. Returns whether there was one.
---@param run Run
function undo.start_next(run)
  local listed = redis.call('RPOP', keys.undo(run.id))
  if not listed then return false end
  ---@type Undoable
  local done = cjson.decode(listed)
  run.undone = (run.undone or 0) + 1
  runs.save(run)
  local step = steps.new(run, 'undo.' .. run.undone, done.handler, done.queue)
  step.undoes, step.effect, step.unrouted = steps.ref(done), done.effect, true
  local result = journal.data(done.session, done.entry)
  steps.set_payload(step, 'input', values.copy(done.session, run.session, steps.payload(done, 'undo_input')))
  steps.set_payload(step, 'given', values.copy(done.session, run.session, result))
  -- A repeat must not be given a result that is about to be taken back.
  if step.effect then redis.call('HSET', keys.effect(step.effect), 'owner', steps.ref(step)) end
  if run.turn == 'inbox' then
    places.set_aside(step, 'inbox')
  else
    places.enqueue(step)
  end
  return true
end

return undo
