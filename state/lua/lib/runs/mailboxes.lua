-- Signals that no wait has taken. Each run and each session has a mailbox: a list, which the first release reads and
-- writes too. An item is a name's hash followed by a payload.
--
-- A long mailbox gets an index, built by whoever searches it. That may expire or go stale, and is then built again.
-- A hash beside the mailbox has each name's receipts in order. The first release's signals have none.
local budget = require('lib.core.budget')
local keys = require('declared.keys')

local mailboxes = {}

---@class Signal
---@field name string Its hash.
---@field payload string
---@field mailbox string The run or the session that it was sent to.
---@field receipt string When it was sent, and its key's hash.

local NAME_BYTES, STAMP_BYTES, RECEIPT_BYTES, INDEX_SECONDS, FEW_SIGNALS, BATCH = 32, 16, 48, 86400, 8, 1000
local NO_KEY = string.rep('-', RECEIPT_BYTES - STAMP_BYTES)

mailboxes.MOST_KEPT = 1000
-- It follows the signals that the index names. No wait has this name.
mailboxes.DIVIDER = string.rep('-', NAME_BYTES)

function mailboxes.keys_of(owner) return keys.signals(owner), keys.signal_index(owner), keys.receipts(owner) end

-- A signal with no stamp counts as older than the others.
function mailboxes.receipt(stamp, key) return (stamp or string.rep('0', STAMP_BYTES)) .. (key or NO_KEY) end

local function stamp_at(receipts, first) return tonumber(string.sub(receipts, first, first + STAMP_BYTES - 1)) end

local function receipts_of(owner, name) return redis.call('HGET', keys.receipts(owner), name) or '' end

local function save_receipts(owner, name, receipts)
  if receipts == '' then return redis.call('HDEL', keys.receipts(owner), name) end
  redis.call('HSET', keys.receipts(owner), name, budget.spend_on(receipts))
end

function mailboxes.count(owner)
  local mailbox = keys.signals(owner)
  return redis.call('LLEN', mailbox) - (redis.call('LPOS', mailbox, mailboxes.DIVIDER) and 1 or 0)
end

-- The mailbox must have no divider.
local function insert_divider(mailbox, place)
  local displaced = budget.spend_on(redis.call('LINDEX', mailbox, place))
  if not displaced then return redis.call('RPUSH', mailbox, mailboxes.DIVIDER) end
  -- LINSERT finds its place by value, and signals may be equal.
  redis.call('LSET', mailbox, place, mailboxes.DIVIDER)
  redis.call('LINSERT', mailbox, 'AFTER', mailboxes.DIVIDER, displaced)
end

-- `names` are those of the mailbox's first signals, in one text.
local function save_index(owner, names)
  redis.call('LREM', keys.signals(owner), 1, mailboxes.DIVIDER)
  if names == '' then return redis.call('DEL', keys.signal_index(owner)) end
  redis.call('SET', keys.signal_index(owner), names, 'EX', INDEX_SECONDS)
  insert_divider(keys.signals(owner), #names / NAME_BYTES)
end

local function load_index(owner)
  local divider = redis.call('LPOS', keys.signals(owner), mailboxes.DIVIDER)
  local names = divider and redis.call('GET', keys.signal_index(owner)) or ''
  if divider and (divider == 0 or #names ~= divider * NAME_BYTES) then return save_index(owner, '') and '' end
  return budget.spend_on(names)
end

-- Where the name next starts in an index.
local function find(names, name, from)
  local first = string.find(names, name, from, true)
  while first and first % NAME_BYTES ~= 1 do
    first = string.find(names, name, first + 1, true)
  end
  return first
end

---@param signal Signal
function mailboxes.append(signal)
  local owner, name = signal.mailbox, signal.name
  -- The first release may have emptied the mailbox.
  if redis.call('RPUSH', keys.signals(owner), name .. signal.payload) == 1 then
    redis.call('UNLINK', keys.receipts(owner))
  end
  save_receipts(owner, name, receipts_of(owner, name) .. signal.receipt)
end

-- For a signal that a wait had. Only others that were put back can be older, and those are indexed.
---@param signal Signal
function mailboxes.put_back(signal)
  local owner, name, mailbox = signal.mailbox, signal.name, keys.signals(signal.mailbox)
  local names, receipts, stamp = load_index(owner), receipts_of(owner, name), stamp_at(signal.receipt, 1)
  local names_before, receipts_before = 0, 0
  while (stamp_at(receipts, receipts_before + 1) or math.huge) < stamp do
    local older = find(names, name, names_before + 1)
    names_before, receipts_before = older and older + NAME_BYTES - 1 or names_before, receipts_before + RECEIPT_BYTES
  end
  budget.spend(6 + receipts_before / RECEIPT_BYTES / 10)
  redis.call('LREM', mailbox, 1, mailboxes.DIVIDER)
  insert_divider(mailbox, names_before / NAME_BYTES)
  redis.call('LSET', mailbox, names_before / NAME_BYTES, name .. signal.payload)
  save_index(owner, string.sub(names, 1, names_before) .. name .. string.sub(names, names_before + 1))
  receipts = string.sub(receipts, 1, receipts_before) .. signal.receipt .. string.sub(receipts, receipts_before + 1)
  save_receipts(owner, name, receipts)
end

-- Remove the first item of this name. A payload is read once to be indexed, and once to be taken.
---@return string? item, boolean? is_unfinished
local function remove_first(owner, name)
  local mailbox, names = keys.signals(owner), load_index(owner)
  local first = find(names, name, 1)
  if first then
    local item = budget.spend_on(redis.call('LINDEX', mailbox, (first - 1) / NAME_BYTES))
    redis.call('LREM', mailbox, 1, item)
    save_index(owner, string.sub(names, 1, first - 1) .. string.sub(names, first + NAME_BYTES))
    return item
  end
  local start, passed = names == '' and 0 or #names / NAME_BYTES + 1, {}
  local item, is_found
  repeat
    item = budget.spend_on(redis.call('LINDEX', mailbox, start + #passed))
    is_found = item and string.sub(item, 1, NAME_BYTES) == name
    if is_found then redis.call('LREM', mailbox, 1, item) end
    if item and not is_found then passed[#passed + 1] = string.sub(item, 1, NAME_BYTES) end
    budget.spend(1)
  until not item or is_found or budget.is_spent()
  if passed[1] and (start > 0 or #passed > FEW_SIGNALS or not budget.has_room()) then
    save_index(owner, names .. table.concat(passed))
  end
  return is_found and item or nil, item and not is_found
end

-- Take the oldest signal of this name that any of the owners has. A search that the budget cuts short can be repeated.
---@param owners string[]
---@return Signal? signal, boolean? is_unfinished
function mailboxes.take(owners, name)
  local found = {}
  for place, owner in ipairs(owners) do
    if redis.call('EXISTS', keys.signals(owner)) == 1 then
      local receipts = receipts_of(owner, name)
      found[#found + 1] = { owner = owner, receipts = receipts, rank = stamp_at(receipts, 1) or place }
    end
  end
  table.sort(found, function(left, right) return left.rank < right.rank end)
  for _, each in ipairs(found) do
    local item, is_unfinished = remove_first(each.owner, name)
    if is_unfinished then return nil, true end
    local receipts = each.receipts
    if receipts ~= '' then save_receipts(each.owner, name, item and string.sub(receipts, RECEIPT_BYTES + 1) or '') end
    if item then
      local receipt = receipts ~= '' and string.sub(receipts, 1, RECEIPT_BYTES) or mailboxes.receipt()
      return { name = name, payload = string.sub(item, NAME_BYTES + 1), mailbox = each.owner, receipt = receipt }
    end
  end
end

-- Drop a run's signals, and free their keys, so that each can be sent again to another run.
function mailboxes.discard(owner, session)
  local receipts, used = table.concat(redis.call('HVALS', keys.receipts(owner))), {}
  -- If the first release has taken some, nobody knows which.
  for first = 1, #receipts == mailboxes.count(owner) * RECEIPT_BYTES and #receipts or 0, RECEIPT_BYTES do
    local key = string.sub(receipts, first + STAMP_BYTES, first + RECEIPT_BYTES - 1)
    if key ~= NO_KEY then used[#used + 1] = key end
  end
  for first = 1, #used, BATCH do
    redis.call('HDEL', keys.signal_keys(session), unpack(used, first, math.min(first + BATCH - 1, #used)))
  end
  budget.spend(2 + #receipts / RECEIPT_BYTES / 10)
  redis.call('UNLINK', mailboxes.keys_of(owner))
end

return mailboxes
