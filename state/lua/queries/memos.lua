#!lua flags=no-writes
-- One page of how a tool's operations stand, so that entering it again does not take a call for each.
local budget = require('lib.core.budget')
local clock = require('lib.core.clock')
local cursors = require('lib.core.cursors')
local keys = require('declared.keys')
local memos = require('lib.steps.memos')
local replies = require('declared.replies')
local values = require('lib.sessions.values')

local PAGE, MOST_LISTENERS = 250, 2000

local function listening(run_id)
  local found = {}
  for _, listener in ipairs(redis.call('LRANGE', keys.listeners(run_id), 0, MOST_LISTENERS - 1)) do
    found[string.sub(listener, 33)] = true
  end
  return found
end

---@param memo Memo
local function state_of(memo, json, is_listening)
  if memo.entry or memo.total and memo.ended == memo.total then return 'done' end
  if memo.failed then return 'failed' end
  local is_wait, at = not (json or memo.total or memo.attempt), memos.ready_at(memo, json)
  if at and at <= clock.timers then return is_wait and 'due' or nil end
  return (not is_wait or is_listening) and 'wait' or at and 'sleeping' or nil
end

---@param args queries.memos
---@return MemoPage
return function(args)
  local hash, session = keys.inner(args.lease.run .. ':' .. args.lease.step), args.session
  -- The pattern keeps the inputs of a map's children, which may be large, out of the script.
  local pattern = args.is_harness and '*' or args.lease.step .. '.' .. string.rep('?', 16)
  local cursor, fields = cursors.scan('HSCAN', hash, args.cursor, 'MATCH', pattern, 'COUNT', PAGE)
  local ids, found, error_fields = {}, {}, {}
  for i = 1, #fields, 2 do
    if not string.find(fields[i], '[#:]') then
      ids[#ids + 1], found[#found + 1], error_fields[#error_fields + 1] =
        fields[i], cjson.decode(fields[i + 1]), fields[i] .. ':error'
    end
  end
  budget.spend(#ids)
  if not ids[1] then return replies.MemoPage({ cursor = cursor }) end
  local records, problems =
    redis.call('HMGET', keys.steps(args.lease.run), unpack(ids)), redis.call('HMGET', hash, unpack(error_fields))
  local listeners, page = listening(args.lease.run), {}
  for i, memo in ipairs(found) do
    local state = state_of(memo, records[i], listeners[args.lease.run .. ':' .. ids[i]])
    if values.is_large(problems[i]) or memo.withdrawn then state = nil end
    page[i] = replies.KnownMemo({
      operation = ids[i],
      digest = memo.kind or memo.digest,
      state = state or 'ask',
      entry = memo.entry,
      error = state and values.whole(session, problems[i]),
      at = memos.finished_at(memo) or state == 'due' and memo.due or nil,
      total = memo.total,
    })
  end
  return replies.MemoPage({ cursor = cursor, memos = page })
end
