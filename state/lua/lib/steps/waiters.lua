-- The steps that wait for a document or a business key. One is woken at a time, and it wakes the next when it leaves
-- its place, so n waiters cost n wake-ups and not n squared.
--
-- A run's list for documents has two items for a waiter: '#' with the document, and the step's id. The first release
-- adds only the id, and wakes all.
local budget = require('lib.core.budget')
local keys = require('declared.keys')
local steps = require('lib.steps.steps')

local waiters = {}

local function remove(line, at)
  local tagged = at > 0 and string.sub(redis.call('LINDEX', line, at - 1), 1, 1) == '#'
  for place = tagged and at - 1 or at, at do
    redis.call('LSET', line, place, '')
  end
  redis.call('LREM', line, tagged and 2 or 1, '')
end

---@param step Step
function waiters.join(step, kind, name)
  if kind == 'document' then return redis.call('RPUSH', keys.doc_waiters(step.run), '#' .. name, step.id) end
  step.awaited_effect = name
  redis.call('SADD', keys.effect_waiters(name), steps.ref(step))
end

---@param step Step
function waiters.leave(step)
  if step.awaited_effect then redis.call('SREM', keys.effect_waiters(step.awaited_effect), steps.ref(step)) end
  step.awaited_effect = nil
  local at = step.wait == 'document' and redis.call('LPOS', keys.doc_waiters(step.run), step.id)
  if at then remove(keys.doc_waiters(step.run), at) end
end

-- The step gives up a document, or its turn at one. Returns the step whose turn it now is.
---@param step Step
function waiters.next_writer(step, document)
  local writers, line, own = keys.writers(step.session), keys.doc_waiters(step.run), steps.ref(step)
  if (redis.call('HGET', writers, document) or own) ~= own then return end
  redis.call('HDEL', writers, document)
  while true do
    local tag, head = redis.call('LPOS', line, '#' .. document), redis.call('LINDEX', line, 0)
    local at = head and string.sub(head, 1, 1) ~= '#' and 0 or tag and tag + 1
    if not at then return end
    local waiter = steps.load(step.run, redis.call('LINDEX', line, at))
    remove(line, at)
    if waiter and waiter.wait == 'document' then
      redis.call('HSET', writers, document, steps.ref(waiter))
      waiter.wait, waiter.next_writer = nil, document
      return waiter
    end
  end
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
