-- Raw writes, from a restore, an import, a migration or a key rotation. Each is a command, the name of one of our
-- keys, and the command's arguments.
local call = require('lib.core.call')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')

local writes = {}

local STAGED_SECONDS = 3600
local COMMANDS = {}

function COMMANDS.XADD(...) journal.stage(...) end

function COMMANDS.RPUSH(key, place, item)
  if redis.call('LLEN', key) == tonumber(place) then redis.call('RPUSH', key, item) end
end

-- The swaps replace only what is still as it was read.
function COMMANDS.HSWAP(key, field, old, new)
  if redis.call('HGET', key, field) == old then redis.call('HSET', key, field, new) end
end

function COMMANDS.LSWAP(key, old, new)
  local place = redis.call('LPOS', key, old)
  if place then redis.call('LSET', key, place, new) end
end

function COMMANDS.ZSWAP(key, old, new)
  local score = redis.call('ZSCORE', key, old)
  if score and redis.call('ZREM', key, old) == 1 then redis.call('ZADD', key, score, new) end
end

---@param page Payload[][]
function writes.apply(page, staged_seconds)
  local staged, staged_prefix = {}, keys.staged('')
  for _, places in ipairs(page) do
    local parts = {}
    for i, place in ipairs(places) do
      parts[i] = call.payload(place)
    end
    local command, name = unpack(parts)
    local key = call.prefix .. name
    if COMMANDS[command] then
      COMMANDS[command](key, unpack(parts, 3))
    else
      redis.call(command, key, unpack(parts, 3))
    end
    if string.sub(key, 1, #staged_prefix) == staged_prefix then staged[key] = true end
  end
  -- Whoever stages may die.
  for key in pairs(staged) do
    redis.call('EXPIRE', key, staged_seconds or STAGED_SECONDS)
  end
end

return writes
