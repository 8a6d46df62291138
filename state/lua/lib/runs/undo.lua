-- Compensation. A run lists its finished effects that can be undone. A child that ends hands those that still stand to
-- its nearest unfinished ancestor. The run that undoes them first sorts them by when they finished.
local backlog = require('lib.core.backlog')
local budget = require('lib.core.budget')
local clock = require('lib.core.clock')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local places = require('lib.steps.places')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')
local values = require('lib.sessions.values')

local undo = {}

local BATCH, PLACE_BYTES, STAGED_SECONDS = 500, 9, 3600

---@param step Step
function undo.remember(step, entry)
  ---@type Undoable
  local done =
    { run = step.run, id = step.id, session = step.session, entry = entry, handler = step.undo, queue = step.queue }
  done.effect, done.stamp = step.effect, clock.next_stamp()
  steps.set_payload(step, 'undo_input', steps.payload(step, 'input'))
  redis.call('RPUSH', keys.undo(step.run), cjson.encode(done))
end

-- Returns whether the heir has all of them now.
---@param child Run
---@param heir Run
function undo.hand_over(child, heir)
  repeat
    local listed = redis.call('LPOP', keys.undo(child.id), BATCH)
    if not listed then return true end
    redis.call('RPUSH', keys.undo(heir.id), unpack(listed))
    budget.spend(#listed / 5)
  until #listed == BATCH and budget.is_spent()
  return false
end

-- The first release stored no stamp.
local function finished_at(listed)
  local done = journal.decode(listed) or {}
  return done.stamp or string.format('%.0f000', journal.time_of(done.entry or ''))
end

-- The list is replaced only once its sorted copy is whole, since a worker of the first release may read it meanwhile.
---@param run Run
---@param task Task
function undo.sort(run, task)
  local list, scored, sorted = keys.undo(run.id), keys.staged(run.id .. ':scored'), keys.staged(run.id .. ':sorted')
  local length = redis.call('LLEN', list)
  local read, written = redis.call('ZCARD', scored), redis.call('LLEN', sorted)
  if task.length ~= length or read < written then
    redis.call('UNLINK', scored, sorted)
    task.length, read, written = length, 0, 0
  end
  while written < length do
    if budget.is_spent() then return backlog.add(run, task) end
    local items = {}
    if read < length then
      for _, listed in ipairs(redis.call('LRANGE', list, read, read + BATCH / 5 - 1)) do
        items[#items + 1], items[#items + 2] = finished_at(listed), string.format('%09d', read) .. listed
        read = read + 1
      end
      redis.call('ZADD', scored, unpack(items))
    else
      for i, member in ipairs(redis.call('ZRANGE', scored, written, written + BATCH / 5 - 1)) do
        items[i] = string.sub(member, PLACE_BYTES + 1)
      end
      written = redis.call('RPUSH', sorted, unpack(items))
    end
    -- The run may be erased before this is done.
    redis.call('EXPIRE', scored, STAGED_SECONDS)
    redis.call('EXPIRE', sorted, STAGED_SECONDS)
    budget.spend(#items / 2)
  end
  if length > 0 then
    redis.call('UNLINK', list, scored)
    redis.call('RENAME', sorted, list)
    redis.call('PERSIST', list)
  end
  run.sorted = true
  runs.save(run)
end

---@param run Run
local function start_next(run)
  ---@type Undoable
  local done = cjson.decode(redis.call('RPOP', keys.undo(run.id)))
  run.undone = (run.undone or 0) + 1
  runs.save(run)
  local step = steps.new(run, 'undo.' .. run.undone, done.handler, done.queue)
  step.undoes, step.effect, step.unrouted = steps.ref(done), done.effect, true
  local result, attachments = journal.result(done.session, done.entry)
  step.attachments = attachments
  steps.set_payload(step, 'input', values.copy(done.session, run.session, steps.payload(done, 'undo_input')))
  steps.set_payload(step, 'given', values.copy(done.session, run.session, result))
  -- A repeat must not be given a result that is about to be taken back.
  if step.effect then redis.call('HSET', keys.effect(step.effect), 'owner', steps.ref(step)) end
  if run.turn == 'inbox' then
    places.set_aside(step, 'inbox')
  else
    places.enqueue(step)
  end
end

---@param run Run
local function is_left_to_ancestor(run)
  local parent = run.parent and runs.peek(run.parent)
  return parent and (parent.compensate or is_left_to_ancestor(parent))
end

-- Undo the latest effect of a run in which nothing else can act. Returns whether the run must wait for that.
---@param run Run
function undo.go_on(run)
  local length = redis.call('LLEN', keys.undo(run.id))
  if length == 0 then return false end
  -- Only the highest run that compensates can keep one order for all its descendants.
  if is_left_to_ancestor(run) then
    run.undone = run.undone or 0
    runs.save(run)
    return false
  end
  if length > 1 and not run.sorted then
    if not backlog.has(run, 'sort_effects') then undo.sort(run, { kind = 'sort_effects' }) end
    if not run.sorted then return true end
  end
  start_next(run)
  return true
end

return undo
