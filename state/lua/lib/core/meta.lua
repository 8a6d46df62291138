-- The partition's settings, which every script reads with one command.
local call = require('lib.core.call')
local keys = require('declared.keys')

local meta = {}

local FIELDS = { 'format', 'clock_skip', 'paused', 'cooling_until', 'read_keys', 'write_keys', 'archive', 'newest' }
local found =
  redis.call('HMGET', keys.meta(), 'pauses', 'priorities', 'layout', 'backlog', 'last_stamp', unpack(FIELDS))
meta.pauses, meta.priorities = unpack(found)
meta.layout, meta.backlog, meta.last_stamp, meta.format, meta.clock_skip, meta.paused = unpack(found, 3)
meta.cooling_until, meta.read_keys, meta.write_keys, meta.archive, meta.newest = unpack(found, 9)

-- The first write fixes a namespace's format and its encryption key.
function meta.stamp()
  if meta.format then return end
  meta.format = keys.FORMAT
  redis.call('HSET', keys.meta(), 'format', meta.format)
  if call.write_key == 'none' then return end
  redis.call('HSET', keys.meta(), 'read_keys', call.write_key, 'write_keys', call.write_key)
end

-- A namespace that has never paused a run, or given one a priority, does not pay for looking.
---@param feature 'pauses'|'priorities'
function meta.note_use(feature)
  if not meta[feature] then meta[feature] = redis.call('HSET', keys.meta(), feature, 1) end
end

local is_suspended
-- Whether `rq suspend` is in force.
function meta.is_suspended()
  if is_suspended == nil then is_suspended = redis.call('EXISTS', keys.suspended()) == 1 end
  return is_suspended
end

-- Whether a key exists. The same command answers `is_suspended`, since EXISTS counts a key as often as it is named.
function meta.exists(key)
  local count = redis.call('EXISTS', key, key, keys.suspended())
  is_suspended = count % 2 == 1
  return count >= 2
end

-- The queues that `perdure queues pause` has closed are one text, each name between commas.
function meta.is_listed_as_paused(queue)
  return meta.paused and string.find(meta.paused, ',' .. queue .. ',', 1, true) ~= nil
end

function meta.is_paused(queue) return meta.is_listed_as_paused(queue) or meta.is_suspended() end

local settings = {}
-- A cached HGET, for the hashes that only a worker's registration writes.
function meta.setting(hash, field)
  local known = settings[hash] or {}
  settings[hash] = known
  if known[field] == nil then known[field] = redis.call('HGET', hash, field) end
  return known[field]
end

return meta
