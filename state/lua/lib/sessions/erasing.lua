-- Delete what an erased session leaves: its runs, and its business keys' results. They wait in a staged list.
local backlog = require('lib.core.backlog')
local budget = require('lib.core.budget')
local channels = require('lib.core.channels')
local keys = require('declared.keys')
local listeners = require('lib.runs.listeners')
local mailboxes = require('lib.runs.mailboxes')
local names = require('lib.partitions.names')
local runs = require('lib.runs.runs')
local scans = require('lib.core.scans')
local steps = require('lib.steps.steps')

local erasing = {}

---@param run Run
local function leave_batch(run)
  if redis.call('ZREM', keys.batch(run.batch), run.id) == 1 then
    redis.call('HINCRBY', keys.batch_counts(run.batch), run.status, -1)
  end
  if redis.call('EXISTS', keys.batch(run.batch)) == 0 then
    redis.call('UNLINK', keys.batch_counts(run.batch), keys.batch_ended(run.batch))
  end
  channels.announce(keys.changed(run.batch))
end

-- Returns whether it is all gone.
---@param run Run
---@param task Task
local function erase_run(run, task)
  local id = run.id
  local function erase_memos(step) redis.call('UNLINK', keys.inner(id .. ':' .. step.id)) end
  if not scans.visit(task, steps.pages(run), erase_memos) then return false end
  redis.call(
    'UNLINK',
    keys.run(id),
    keys.steps(id),
    keys.undo(id),
    keys.children(id),
    keys.halted(id),
    keys.attention(id)
  )
  redis.call('UNLINK', keys.doc_waiters(id), keys.doc_line(id), keys.blockers(id), mailboxes.keys_of(id))
  redis.call('UNLINK', keys.lingering(id), listeners.keys_of(id))
  -- A run whose record is damaged could not be halted.
  redis.call('ZREM', keys.active(), id)
  if run.batch then leave_batch(run) end
  for _, index in ipairs(runs.indexes(run)) do
    redis.call('ZREM', index, id)
  end
  for _, status in ipairs({ 'failed', 'cancelled' }) do
    redis.call('ZREM', keys.runs_by('status:' .. status), id)
  end
  redis.call('HDEL', keys.archived_runs(), id)
  if run.key and redis.call('GET', keys.key(run.key)) == id then
    redis.call('DEL', keys.key(run.key))
    names.forget('key:' .. run.key)
  end
  return true
end

-- What is left of a business key is its hash, which still keeps the effect from happening twice.
local function erase_effect(effect, session)
  if redis.call('HGET', keys.effect(effect), 'session') ~= session then return end
  redis.call('HDEL', keys.effect(effect), 'session', 'entry')
  redis.call('HSET', keys.effect(effect), 'erased', 1)
end

-- The task belongs to the session, which stands in for a run. Its `step` names the list.
---@param task Task
function erasing.go_on(task)
  local list = keys.staged(task.step)
  while not budget.is_spent() do
    local item = redis.call('LINDEX', list, 0)
    if not item then return end
    item = cjson.decode(item)
    if item.effect then
      erase_effect(item.effect, task.run)
    elseif not erase_run(item, task) then
      break
    end
    task.cursor = nil
    redis.call('LPOP', list)
    budget.spend(6)
  end
  backlog.add({ id = task.run }, task)
end

return erasing
