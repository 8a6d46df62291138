-- The steps that wait for a document or a business key. One is woken at a time, and it wakes the next when it leaves
-- its place, so n waiters cost n wake-ups and not n squared.
--
-- A waiter for a document is in its run's sorted set, by document and in the order of the calls. It is also in a list,
-- which is all that the first release reads and writes.
local budget = require('lib.core.budget')
local keys = require('declared.keys')
local steps = require('lib.steps.steps')

local waiters = {}

---@param step Step
local function member_of(step) return string.format('%s %03d %s', step.awaited_document or '', #step.id, step.id) end

-- The caller saves the step.
---@param step Step
function waiters.join_document(step, document)
  step.awaited_document = document
  redis.call('ZADD', keys.doc_line(step.run), 0, member_of(step))
  redis.call('RPUSH', keys.doc_waiters(step.run), step.id)
end

---@param step Step
function waiters.join_effect(step, effect)
  step.awaited_effect = effect
  redis.call('SADD', keys.effect_waiters(effect), steps.ref(step))
end

---@param step Step
function waiters.leave(step)
  if step.awaited_effect then redis.call('SREM', keys.effect_waiters(step.awaited_effect), steps.ref(step)) end
  if step.wait == 'document' then
    redis.call('ZREM', keys.doc_line(step.run), member_of(step))
    redis.call('LREM', keys.doc_waiters(step.run), 1, step.id)
  end
  step.awaited_effect, step.awaited_document = nil, nil
end

local function first_in_line(run_id, document)
  local line, list = keys.doc_line(run_id), keys.doc_waiters(run_id)
  while true do
    local member = redis.call('ZRANGEBYLEX', line, '[' .. document, '(' .. document .. '!', 'LIMIT', 0, 1)[1]
    local id = member and string.match(member, '%S+$') or redis.call('LINDEX', list, 0)
    local waiter = id and steps.load(run_id, id)
    if not id or waiter and waiter.wait == 'document' then
      -- The head of the list may be in line for another document.
      return (member or waiter and not redis.call('ZSCORE', line, member_of(waiter))) and waiter, member
    end
    if member then
      redis.call('ZREM', line, member)
    else
      redis.call('LPOP', list)
    end
  end
end

-- The step gives up a document, or its turn at one. Returns the step whose turn it now is.
---@param step Step
function waiters.next_writer(step, document)
  local writers, own = keys.writers(step.session), steps.ref(step)
  if (redis.call('HGET', writers, document) or own) ~= own then return end
  local waiter, member = first_in_line(step.run, document)
  if member then redis.call('ZREM', keys.doc_line(step.run), member) end
  if not waiter then return redis.call('HDEL', writers, document) and nil end
  redis.call('HSET', writers, document, steps.ref(waiter))
  waiter.next_writer = document
  return waiter
end

-- The step whose turn it is to look at a business key again, if the key has no owner.
function waiters.next_owner(effect)
  while redis.call('HEXISTS', keys.effect(effect), 'owner') == 0 and not budget.is_spent() do
    local ref = redis.call('SPOP', keys.effect_waiters(effect))
    if not ref then return end
    local waiter = steps.at(ref)
    if waiter and waiter.wait == 'effect' then
      waiter.next_owner = effect
      return waiter
    end
    budget.spend(2)
  end
end

return waiters
