-- A signal is a name's hash followed by a payload. It lies in the mailbox of a run, or of a session with no active run,
-- until a wait takes it. A listener is a name's hash followed by 'RUN:OPERATION'.
--
-- Both are lists, which the first release reads and writes too. A long one gets an index, built by whoever searches
-- it. An index may expire or go stale at any time, and is then built again.
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local memos = require('lib.steps.memos')
local values = require('lib.sessions.values')

local signals = {}

local NAME_BYTES, INDEX_SECONDS, FEW_SIGNALS, FEW_LISTENERS = 32, 86400, 8, 200

-- In a mailbox, it follows the signals that the index names. No wait has this name.
signals.DIVIDER = string.rep('-', NAME_BYTES)

function signals.keys_of(owner)
  return keys.signals(owner), keys.signal_index(owner), keys.listeners(owner), keys.listener_index(owner)
end

function signals.count(owner)
  return redis.call('LLEN', keys.signals(owner)) - (redis.call('LPOS', keys.signals(owner), signals.DIVIDER) and 1 or 0)
end

---@param run Run
---@param memo Memo
function signals.receive(run, operation_id, memo, signal)
  local payload = values.store(run.session, string.sub(signal, NAME_BYTES + 1))
  memo.entry = journal.record(run, { type = 'received', step = operation_id }, payload)
  memos.save(run.id, operation_id, memo)
end

-- `names` are those of the mailbox's first signals, in one text.
local function save_index(owner, names)
  local mailbox, count = keys.signals(owner), #names / NAME_BYTES
  redis.call('LREM', mailbox, 1, signals.DIVIDER)
  if count == 0 then return redis.call('DEL', keys.signal_index(owner)) end
  redis.call('SET', keys.signal_index(owner), names, 'EX', INDEX_SECONDS)
  local displaced = redis.call('LINDEX', mailbox, count)
  if not displaced then return redis.call('RPUSH', mailbox, signals.DIVIDER) end
  -- LINSERT finds its place by value, and signals may be equal.
  redis.call('LSET', mailbox, count, signals.DIVIDER)
  redis.call('LINSERT', mailbox, 'AFTER', signals.DIVIDER, displaced)
end

-- Take the oldest signal of this name. A payload is read once to be indexed, and once to be taken.
function signals.take(owner, name)
  local mailbox = keys.signals(owner)
  if redis.call('EXISTS', mailbox) == 0 then return end
  local divider = redis.call('LPOS', mailbox, signals.DIVIDER)
  local names = divider and redis.call('GET', keys.signal_index(owner)) or ''
  if divider and #names ~= divider * NAME_BYTES then
    divider, names = nil, save_index(owner, '') and ''
  end
  for first = 1, #names, NAME_BYTES do
    if string.sub(names, first, first + NAME_BYTES - 1) == name then
      local signal = redis.call('LINDEX', mailbox, (first - 1) / NAME_BYTES)
      redis.call('LREM', mailbox, 1, signal)
      save_index(owner, string.sub(names, 1, first - 1) .. string.sub(names, first + NAME_BYTES))
      return signal
    end
  end
  local passed = {}
  local signal, is_found
  repeat
    signal = budget.spend_on(redis.call('LINDEX', mailbox, (divider and divider + 1 or 0) + #passed))
    is_found = signal and string.sub(signal, 1, NAME_BYTES) == name
    if is_found then redis.call('LREM', mailbox, 1, signal) end
    if signal and not is_found then passed[#passed + 1] = string.sub(signal, 1, NAME_BYTES) end
    budget.spend(1)
  until not signal or is_found or budget.is_spent()
  local is_unfinished = signal and not is_found
  if passed[1] and (divider or #passed > FEW_SIGNALS or not budget.has_room()) then
    save_index(owner, names .. table.concat(passed))
  end
  if is_unfinished then call.again() end
  return signal or nil
end

-- A wait is listed with its own run, and with the top run of its tree.
---@param run Run
function signals.listen(run, name, operation_id, is_new)
  local listener = name .. run.id .. ':' .. operation_id
  if not is_new and redis.call('LPOS', keys.listeners(run.id), listener) then return end
  redis.call('RPUSH', keys.listeners(run.id), listener)
  if run.root then redis.call('RPUSH', keys.listeners(run.root), listener) end
end

-- The index is sorted by name, and then by place in the list. Its first member says how far it goes: '!', a count, and
-- what the list and the run then looked like.
---@param run Run
local function index_listeners(run, length)
  local list, index = keys.listeners(run.id), keys.listener_index(run.id)
  local function mark(count)
    return '!' .. count .. ' ' .. (redis.call('LINDEX', list, count - 1) or '') .. (run.last_token or '')
  end
  local known = redis.call('ZRANGE', index, 0, 0)[1] or ''
  local count = tonumber(string.match(known, '^!(%d+)'))
  if not count or known ~= mark(count) then count = redis.call('UNLINK', index) and 0 end
  if count == length then return end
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
  if count < length then call.again() end
end

-- Take the ref of the wait that has listened longest for this name. In a long list its listener stays, and is known
-- to be stale by its memo.
---@param run Run
function signals.next_listener(run, name)
  local list, index = keys.listeners(run.id), keys.listener_index(run.id)
  local length = redis.call('LLEN', list)
  if length > FEW_LISTENERS then
    index_listeners(run, length)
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

return signals
