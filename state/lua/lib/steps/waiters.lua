-- The steps that wait for a document or a business key. One is woken at a time, and it wakes the next when it leaves
-- its place, so n waiters cost n wake-ups and not n squared.
--
-- A waiter for a document is in its run's sorted set, by document, handler and order of call. The first of each
-- handler is woken, since one may be held up by its queue or its limits. A waiter is also in a list, which is all
-- that the first release reads and writes.
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local documents = require('lib.sessions.documents')
local keys = require('declared.keys')
local steps = require('lib.steps.steps')

local waiters = {}

---@param step Step
local function member_of(step)
  return string.format('%s %s %03d %s', step.awaited_document or '', step.handler, #step.id, step.id)
end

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
  local line, list, found, from = keys.doc_line(run_id), keys.doc_waiters(run_id), {}, '[' .. document
  while true do
    local member = redis.call('ZRANGEBYLEX', line, from, '(' .. document .. '!', 'LIMIT', 0, 1)[1]
    if not member then break end
    redis.call('ZREM', line, member)
    local waiter = steps.load(run_id, string.match(member, '%S+$'))
    if waiter and waiter.wait == 'document' then
      found[#found + 1], from = waiter, '(' .. document .. ' ' .. waiter.handler .. '!'
    end
  end
  -- One that only the list knows.
  while not found[1] do
    local id = redis.call('LINDEX', list, 0)
    local waiter = id and steps.load(run_id, id)
    if not id or waiter and waiter.wait == 'document' then
      return { waiter and not redis.call('ZSCORE', line, member_of(waiter)) and waiter or nil }
    end
    redis.call('LPOP', list)
  end
  return found
end

-- The step gives up a document, or its turn at one. Returns the steps whose turn it now is.
---@param step Step
---@return Step[]
function waiters.next_writers(step, document)
  local writers, own = keys.writers(step.session), steps.ref(step)
  if (documents.writer(step.session, document) or own) ~= own then return {} end
  local found = first_in_line(step.run, document)
  redis.call('HDEL', writers, document)
  for _, waiter in ipairs(found) do
    redis.call('HSET', writers, document, steps.ref(waiter))
    waiter.next_writer = document
  end
  return found
end

-- The step whose turn it is to look at a business key again, if the key has no owner.
function waiters.next_owner(effect)
  if redis.call('HEXISTS', keys.effect(effect), 'owner') == 1 then return end
  if call.partitions > 1 and redis.call('EXISTS', keys.effect_away(effect)) == 1 then return end
  -- Only the first release leaves stale members behind. The sweep goes on past these.
  for _ = 1, 100 do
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
