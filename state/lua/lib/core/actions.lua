-- The log of what operators did, written by the script that does it. A member is a line of JSON, and then a payload.
-- Actions with one `bulk` share a member, and have a list of their runs. `action_lists` has that member's serial.
local call = require('lib.core.call')
local clock = require('lib.core.clock')
local keys = require('declared.keys')

local actions = {}

local KEPT, RUNS_KEPT = 10000, 1000000

-- A member's JSON, and its payload.
---@return table<string, any>, string
function actions.read(member)
  local head = string.match(member, '^[^\n]*')
  return cjson.decode(head), string.sub(member, #head + 2)
end

function actions.write(entry, payload)
  redis.call('ZADD', keys.actions(), entry.serial, cjson.encode(entry) .. '\n' .. payload)
end

-- The entry of a bulk action that still has its list, and its member.
function actions.of_bulk(bulk)
  local serial = redis.call('ZSCORE', keys.action_lists(), bulk)
  local member = serial and redis.call('ZRANGEBYSCORE', keys.actions(), serial, serial)[1]
  local entry = member and actions.read(member)
  -- An earlier release erases an entry but not its list, and the serial may be used again.
  if entry and entry.bulk == bulk then return entry, member end
end

-- Returns how many runs all the lists have.
function actions.count_listed(change) return redis.call('HINCRBY', keys.meta(), 'listed_runs', change) end

function actions.drop_list(bulk)
  local size = redis.call('ZCARD', keys.action_runs(bulk))
  if size > 0 then actions.count_listed(-size) end
  redis.call('UNLINK', keys.action_runs(bulk))
  redis.call('ZREM', keys.action_lists(), bulk)
end

-- A call adds at most one entry and one run, so it need drop only one list.
local function trim(bulk, listed)
  redis.call('ZREMRANGEBYRANK', keys.actions(), 0, -KEPT - 1)
  local oldest = redis.call('ZRANGE', keys.action_lists(), 0, 0)[1]
  if oldest and oldest ~= bulk and (listed > RUNS_KEPT or not actions.of_bulk(oldest)) then
    actions.drop_list(oldest)
  end
end

-- An erasure searches the log only for a session whose journal shows an operator's act, or that has this mark.
function actions.mark(session) redis.call('HSET', keys.about(session), 'acted_on', 1) end

---@param note NoteFields
---@param about string[]? Other runs, and sessions, whose erasure takes the entry too.
function actions.log(note, action, run_id, queue, about)
  local bulk, listed, entry, member = note.bulk, 0, nil, nil
  if bulk then
    if redis.call('ZADD', keys.action_runs(bulk), 0, run_id) == 0 then return end
    listed = actions.count_listed(1)
    entry, member = actions.of_bulk(bulk)
  end
  if entry then
    redis.call('ZREM', keys.actions(), member)
  else
    local latest = redis.call('ZRANGE', keys.actions(), -1, -1)[1]
    local serial = latest and actions.read(latest).serial + 1 or 1
    -- A reader merges the partitions' logs by their serials.
    if call.layout then serial = math.max(serial, clock.now) end
    entry = { serial = serial, time = clock.now, action = action, run = run_id, queue = queue, count = 0 }
    entry.bulk, entry.about = bulk, about and about[1] and about or nil
    if bulk then redis.call('ZADD', keys.action_lists(), serial, bulk) end
  end
  entry.count = entry.count + 1
  actions.write(entry, call.payload(note.logged))
  trim(bulk, listed)
end

-- The journal may not show the act: a pause is not in it, and a task that restarts deletes its old entries.
---@param run Run
---@param note NoteFields
function actions.log_for(run, note, action)
  actions.log(note, action, run.id)
  pcall(actions.mark, run.session)
end

return actions
