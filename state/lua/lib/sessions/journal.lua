-- A session's journal. Only this module knows how its stream is laid out.
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local channels = require('lib.core.channels')
local clock = require('lib.core.clock')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local replies = require('declared.replies')
local residence = require('lib.sessions.residence')
local values = require('lib.sessions.values')

local journal = {}

-- An entry has at most 64 KiB in the stream, so one command reads at most 4 MiB.
local CHUNK, SHORT_JOURNAL = 64, 8
journal.CHUNK = CHUNK

function journal.time_of(id) return tonumber(string.match(id, '^%d+')) or 0 end

local function next_id(session)
  local archived = (meta.archive or meta.newest) and residence.of(session)
  -- The clock may have been set back, and a tail must still follow what is archived.
  if archived and journal.time_of(archived) >= clock.now and redis.call('EXISTS', keys.journal(session)) == 0 then
    return string.format('%.0f-0', journal.time_of(archived) + 1)
  end
  return '*'
end

-- Returns the entry's id. Every entry has the same fields, so that Redis stores their names once.
---@param run { id: string, session: string }
---@param event Event
function journal.record(run, event, data, extra)
  event.v = 1
  channels.announce(keys.live(run.session))
  local stream, id, json = keys.journal(run.session), next_id(run.session), cjson.encode(event)
  return redis.call('XADD', stream, id, 'run', run.id, 'event', json, 'data', data or '', 'extra', extra or '')
end

-- The entries that are in Redis, as they are stored. `since` is an id, with '(' to leave that entry out, or '-'.
---@return StoredEntryFields[]
function journal.range(session, since, last, count)
  local entries = redis.call('XRANGE', keys.journal(session), since, last or '+', 'COUNT', count or CHUNK)
  for i, entry in ipairs(entries) do
    local id, fields = unpack(entry)
    local _, run_id, _, event, _, data, _, extra = unpack(fields)
    entries[i] = { id = id, run = run_id or '', event = event or '', data = data or '', extra = extra or '' }
    budget.spend(0.5 + (#entries[i].data + #entries[i].extra) / 4096)
  end
  return entries
end

---@return StoredEntryFields?
function journal.entry(session, id)
  residence.need(session)
  return journal.range(session, id, id, 1)[1]
end

function journal.data(session, id)
  local entry = journal.entry(session, id)
  return entry and entry.data
end

-- A marker's result, and which of its parts are files.
---@return string? result, string? attachments
function journal.result(session, id)
  local entry = journal.entry(session, id)
  if entry then return entry.data, string.match(entry.event, '"attachments":"([%d,]+)"') end
end

-- The id of the last entry, wherever it is, or ''.
function journal.head(session)
  local latest = redis.pcall('XREVRANGE', keys.journal(session), '+', '-', 'COUNT', 1)[1]
  return latest and unpack(latest) or redis.call('HGET', keys.about(session), 'archived') or ''
end

-- A record or an event, or nothing if it is damaged.
function journal.decode(text)
  local readable, decoded = pcall(cjson.decode, text)
  if readable and type(decoded) == 'table' then return decoded end
end

-- The run's first event from the entry `since` on that `matches`, and its data. Only events that contain `text` are
-- decoded. A long search takes several sends of the call, so nothing may be written before it.
---@param run Run
---@return Event? event, string? data
function journal.find(run, since, text, matches)
  residence.need(run.session)
  while not budget.is_spent() do
    local entries = journal.range(run.session, call.bookmark[text] or since)
    for _, entry in ipairs(entries) do
      local event = entry.run == run.id and string.find(entry.event, text, 1, true) and journal.decode(entry.event)
      if event and matches(event) then return event, entry.data end
      call.bookmark[text] = '(' .. entry.id
    end
    if #entries < CHUNK then return end
  end
  call.again()
end

local function is_error(entry) return string.find(entry.event, '"ok":false', 1, true) end

local function has_files(entry) return string.find(entry.event, '"attachments":', 1, true) end

-- Up to `count` entries for a reader, and whether there may be more. A result that has an excerpt stays a reference
-- unless it is wanted `in_full`, holds files that are wanted, or is an error, which may end with a traceback.
function journal.page(session, since, last, count, in_full, with_files)
  residence.need(session)
  local page = {}
  while true do
    local wanted = math.min(count - #page, CHUNK)
    local entries = journal.range(session, since, last, wanted)
    for _, entry in ipairs(entries) do
      if values.is_large(entry.extra) then entry.extra = values.whole(session, entry.extra) end
      local is_left_out = values.is_large(entry.data)
        and (in_full or entry.extra == '' or is_error(entry) or with_files and has_files(entry))
      if is_left_out then entry.data = values.whole(session, entry.data) end
      page[#page + 1], since = replies.StoredEntry(entry), '(' .. entry.id
      if #page == count or is_left_out and budget.is_spent() then return page, true end
    end
    if #entries < wanted or budget.is_spent() then return page, #entries == wanted end
  end
end

function journal.delete(session, ids) redis.call('XDEL', keys.journal(session), unpack(ids)) end

-- Redis gives every stream 4 kB to grow into, which is most of what a sleeping run would cost.
function journal.shrink(session)
  local stream = keys.journal(session)
  if redis.call('XLEN', stream) > SHORT_JOURNAL then return end
  -- A server that refuses these commands loses only memory.
  local dump = redis.pcall('DUMP', stream)
  if type(dump) == 'string' and #dump < 3000 then redis.pcall('RESTORE', stream, 0, dump, 'REPLACE') end
end

-- Add an entry to a staged journal. One that is sent twice adds nothing the second time.
function journal.stage(stream, id, run_id, event, data, extra)
  local added = redis.pcall('XADD', stream, id, 'run', run_id, 'event', event, 'data', data, 'extra', extra)
  if type(added) == 'table' and not string.find(added.err, 'equal or smaller') then error(added.err, 0) end
end

-- Put a staged journal in the place of the session's, with the entries that follow `head` there.
function journal.swap(session, staged, head)
  repeat
    local entries = journal.range(session, '(' .. (call.bookmark.copied or head))
    for _, entry in ipairs(entries) do
      journal.stage(staged, entry.id, entry.run, entry.event, entry.data, entry.extra)
      call.bookmark.copied = entry.id
    end
    if #entries == CHUNK and not budget.has_room() then call.again() end
  until #entries < CHUNK
  -- RENAME would free a long journal while others wait.
  redis.call('UNLINK', keys.journal(session))
  redis.call('RENAME', staged, keys.journal(session))
  redis.call('PERSIST', keys.journal(session))
end

return journal
