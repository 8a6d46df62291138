#!lua flags=no-writes
-- The part of a session that is in Redis, as it is stored: a page of its journal, or pieces of its other keys. The
-- key of an unfinished or failed run brings those of its steps, memos, children and signals with it.
local backlog = require('lib.core.backlog')
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local children = require('lib.runs.children')
local cursors = require('lib.core.cursors')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local mailboxes = require('lib.runs.mailboxes')
local meta = require('lib.core.meta')
local replies = require('declared.replies')
local residence = require('lib.sessions.residence')
local runs = require('lib.runs.runs')
local scans = require('lib.core.scans')

local CHUNKS = 4
-- How many items one command reads. Those of these keys may be large.
local COUNTS, USUAL_COUNT = { values = 1, docs = 2, signals = 4, inner = 10, run = 20 }, 100
local OF_A_RUN = { 'steps:', 'undo:', 'children:', 'lingering:', 'halted:', 'signals:', 'receipts:', 'listeners:' }

local function read(name, cursor)
  local key, count = call.prefix .. name, COUNTS[string.match(name, '^%l+')] or USUAL_COUNT
  local kind = redis.call('TYPE', key).ok
  if kind == 'hash' or kind == 'set' then
    return kind, cursors.scan(kind == 'hash' and 'HSCAN' or 'SSCAN', key, cursor, 'COUNT', count)
  end
  if kind ~= 'list' then return nil, '0', {} end
  local items = redis.call('LRANGE', key, cursor, cursor + count - 1)
  return kind, #items == count and tostring(cursor + count) or '0', items
end

---@param args queries.snapshot
---@return SnapshotPage
return function(args)
  local session, entries, pieces, has_backlog = args.session, {}, {}, false
  residence.need_known_format(session)
  local function follow(name, items, push)
    local kind, id = string.match(name, '^(%l+):(.*)$')
    local run = kind == 'run' and runs.peek(id)
    has_backlog = has_backlog or run and backlog.has(run)
    for _, other in ipairs(run and run.status ~= 'done' and run.status ~= 'cancelled' and OF_A_RUN or {}) do
      push({ name = other .. id })
    end
    if run and run.status == 'done' and children.any_left(id) then
      push({ name = 'children:' .. id })
      push({ name = 'lingering:' .. id })
    end
    for _, guest in ipairs(run and run.guests or {}) do
      push({ name = 'signals:' .. guest })
      push({ name = 'receipts:' .. guest })
    end
    for i = 2, kind == 'steps' and #items or 0, 2 do
      local step, ref = journal.decode(items[i]) or {}, id .. ':' .. items[i - 1]
      if step.inner then push({ name = 'inner:' .. ref }) end
      local deadline = step.holder and redis.call('ZSCORE', keys.held(step.holder), ref)
      if deadline then
        pieces[#pieces + 1] = replies.Piece({ name = 'deadline:' .. ref, kind = 'list', items = { deadline } })
      end
    end
  end
  local function add(item, push)
    local kind, cursor, items = read(item.name, item.cursor or '0')
    budget.spend(1 + #items / 5)
    for i = #items, 1, -1 do
      if budget.spend_on(items[i]) == mailboxes.DIVIDER then table.remove(items, i) end
    end
    if kind then pieces[#pieces + 1] = replies.Piece({ name = item.name, kind = kind, items = items }) end
    if cursor ~= '0' then push({ name = item.name, cursor = cursor }) end
    if not item.cursor or not string.find(item.name, '^run:') then follow(item.name, items, push) end
  end

  local stack = args.rest and cjson.decode(args.rest) or {}
  for _, name in ipairs(args.names) do
    stack[#stack + 1] = { name = name }
  end
  local rest, since = scans.work_through(stack, add), args.since
  for _ = 1, since and CHUNKS or 0 do
    local chunk = journal.range(session, since)
    for _, entry in ipairs(chunk) do
      entries[#entries + 1], since = replies.StoredEntry(entry), '(' .. entry.id
    end
    if #chunk < journal.CHUNK or budget.is_spent() then break end
  end
  local head = journal.head(session)
  return replies.SnapshotPage({
    head = head,
    binding = meta.archive,
    entries = entries,
    pieces = pieces,
    rest = rest,
    has_backlog = has_backlog,
  })
end
