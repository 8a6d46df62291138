-- Waits that no signal has reached. Each is listed with its own run and with that run's ancestors, as a name's
-- hash followed by 'RUN:OPERATION'. The first release reads and writes these lists too.
--
-- A listener may be stale, which its memo shows. A long list never shrinks, and gets an index, built by whoever
-- searches it. That may expire or go stale, and is then built again.
local budget = require('lib.core.budget')
local clock = require('lib.core.clock')
local keys = require('declared.keys')
local memos = require('lib.steps.memos')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')

local listeners = {}

---@class Wait
---@field run Run
---@field id string Of its operation.
---@field memo Memo

local NAME_BYTES, INDEX_SECONDS, FEW = 32, 86400, 200
-- In a long list it keeps the place of a listener that has gone.
local GAP = string.rep('-', NAME_BYTES)

function listeners.keys_of(run_id) return keys.listeners(run_id), keys.listener_index(run_id) end

---@param run Run
function listeners.add(run, name, operation_id, is_new)
  local listener = name .. run.id .. ':' .. operation_id
  if not is_new and redis.call('LPOS', keys.listeners(run.id), listener) then return end
  for _, each in ipairs(runs.lineage(run)) do
    if not each.status then redis.call('RPUSH', keys.listeners(each.id), listener) end
  end
end

-- Take a wait off its own run's list, so that it is added anew if its tool comes to it again.
function listeners.forget(run_id, name, operation_id)
  local list, listener = keys.listeners(run_id), name .. run_id .. ':' .. operation_id
  local length = redis.call('LLEN', list)
  budget.spend(1 + length / 300)
  if length <= FEW then return redis.call('LREM', list, 1, listener) end
  local place = redis.call('LPOS', list, listener)
  if place then redis.call('LSET', list, place, GAP) end
end

-- The index is sorted by name, and then by place in the list. Its first member says how far it goes: '!', a count, and
-- what the list and the run then looked like. Returns whether it is complete.
---@param run Run
local function extend_index(run, length)
  local list, index = keys.listeners(run.id), keys.listener_index(run.id)
  local function mark(count)
    return '!' .. count .. ' ' .. (redis.call('LINDEX', list, count - 1) or '') .. (run.last_token or '')
  end
  local known = redis.call('ZRANGE', index, 0, 0)[1] or ''
  local count = tonumber(string.match(known, '^!(%d+)'))
  if not count or known ~= mark(count) then count = redis.call('UNLINK', index) and 0 end
  if count == length then return true end
  local members = {}
  for _, listener in ipairs(redis.call('LRANGE', list, count, count + 999)) do
    count, members[#members + 1] = count + 1, '0'
    members[#members + 1] = string.sub(listener, 1, NAME_BYTES)
      .. string.format('%09d', count)
      .. string.sub(listener, NAME_BYTES + 1)
  end
  redis.call('ZREM', index, known)
  redis.call('ZADD', index, '0', mark(count), unpack(members))
  redis.call('EXPIRE', index, INDEX_SECONDS)
  budget.spend(#members / 5)
  return count == length
end

-- Take the ref of the first listener for this name. In a long list it leaves only the index.
---@param run Run
---@return string? ref, boolean? is_unfinished
local function pop(run, name)
  local list, index = keys.listeners(run.id), keys.listener_index(run.id)
  local length = redis.call('LLEN', list)
  if length > FEW then
    if not extend_index(run, length) then return nil, true end
    local member = redis.call('ZRANGEBYLEX', index, '[' .. name, '(' .. name .. '~', 'LIMIT', 0, 1)[1]
    return member and redis.call('ZREM', index, member) and string.sub(member, NAME_BYTES + 10)
  end
  budget.spend(length / 10)
  for _, listener in ipairs(length > 0 and redis.call('LRANGE', list, 0, -1) or {}) do
    if string.sub(listener, 1, NAME_BYTES) == name then
      return redis.call('LREM', list, 1, listener) and string.sub(listener, NAME_BYTES + 1)
    end
  end
end

-- The wait, if it can take a signal now. If not, the second result says whether it may listen again later.
---@return Wait? wait, boolean? may_return
function listeners.load(ref)
  local run_id, operation_id = steps.split(ref)
  budget.spend(4)
  local run = run_id and runs.peek(run_id)
  local memo = run and memos.load(run_id, operation_id)
  if not (run and memo) or memo.entry or memo.due and memo.due <= clock.timers then return end
  if run.status or run.stop or memo.withdrawn then return nil, true end
  return { run = run, id = operation_id, memo = memo }
end

-- Take the wait that has listened longest for this name. A search that the budget cuts short can be repeated.
---@param run Run
---@return Wait? wait, boolean? is_unfinished
function listeners.take(run, name)
  while not budget.is_spent() do
    local ref, is_unfinished = pop(run, name)
    if not ref then return nil, is_unfinished end
    local wait, may_return = listeners.load(ref)
    if wait then return wait end
    local run_id, operation_id = steps.split(ref)
    if may_return then listeners.forget(run_id, name, operation_id) end
  end
  return nil, true
end

function listeners.split(listener) return string.sub(listener, 1, NAME_BYTES), string.sub(listener, NAME_BYTES + 1) end

-- A run's listeners for lib/core/scans. A list that can shrink fits in one page.
---@param run Run
function listeners.pages(run)
  return function(cursor)
    local page = redis.call('LRANGE', keys.listeners(run.id), cursor, cursor + FEW)
    budget.spend(#page / 10)
    return #page > FEW and string.format('%d', cursor + #page) or '0', page
  end
end

return listeners
