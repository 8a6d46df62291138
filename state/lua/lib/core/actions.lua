-- The log of what operators did, written by the script that does it. A member is a line of JSON, and then a payload.
-- Neighbouring actions with one `bulk` share a member.
local call = require('lib.core.call')
local clock = require('lib.core.clock')
local keys = require('declared.keys')

local actions = {}

local KEPT = 10000

---@param note NoteFields
function actions.log(note, action, run_id, queue)
  local latest = redis.call('ZRANGE', keys.actions(), -1, -1)[1]
  local before = latest and cjson.decode(string.match(latest, '^[^\n]*')) or { serial = 0 }
  local entry =
    { serial = before.serial + 1, time = clock.now, action = action, run = run_id, queue = queue, count = 1 }
  entry.bulk = note.bulk
  -- A reader merges the partitions' logs by their serials.
  if call.layout then entry.serial = math.max(entry.serial, clock.now) end
  if note.bulk and before.bulk == note.bulk then
    redis.call('ZREM', keys.actions(), latest)
    entry, before.count = before, before.count + 1
  end
  redis.call('ZADD', keys.actions(), entry.serial, cjson.encode(entry) .. '\n' .. call.payload(note.logged))
  redis.call('ZREMRANGEBYRANK', keys.actions(), 0, -KEPT - 1)
end

return actions
