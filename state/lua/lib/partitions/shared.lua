-- The settings that the first partition has for all. Each change has a version, and the others keep the latest.
local call = require('lib.core.call')
local channels = require('lib.core.channels')
local keys = require('declared.keys')
local outbox = require('lib.partitions.outbox')

local shared = {}

local FIELDS = { 'layout', 'paused', 'read_keys', 'write_keys' }

function shared.encode()
  local version, format = unpack(redis.call('HMGET', keys.meta(), 'settings', 'format'))
  local values, retention = redis.call('HMGET', keys.meta(), unpack(FIELDS)), redis.call('HGETALL', keys.retention())
  return cjson.encode({ version = tonumber(version), format = format, values = values, retention = retention })
end

-- The caller copies them too. The messages are for when it dies first.
function shared.changed()
  if not call.layout then return end
  redis.call('HINCRBY', keys.meta(), 'settings', 1)
  outbox.send_to_others('settings', shared.encode())
end

function shared.adopt(json)
  local given = cjson.decode(json)
  if given.version <= (tonumber(redis.call('HGET', keys.meta(), 'settings')) or 0) then return end
  redis.call('HSET', keys.meta(), 'settings', given.version)
  redis.call('HSETNX', keys.meta(), 'format', given.format)
  for i, field in ipairs(FIELDS) do
    if given.values[i] then redis.call('HSET', keys.meta(), field, given.values[i]) end
  end
  redis.call('DEL', keys.retention())
  for i = 1, #given.retention, 2 do
    redis.call('HSET', keys.retention(), given.retention[i], given.retention[i + 1])
  end
  redis.call('HDEL', keys.meta(), 'survey_due')
  channels.wake_all()
end

return shared
