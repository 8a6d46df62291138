-- Writes that follow the named arguments in ARGV, from the place `args.writes` on. Each is its number of parts, a
-- command, the name of one of our keys, and the command's arguments.
local STAGED_SECONDS = 3600

local COMMANDS = {
  -- A page that is sent twice adds nothing the second time.
  XADD = function(name, id, run, event, data, extra)
    local added = redis.pcall('XADD', name, id, 'run', run, 'event', event, 'data', data, 'extra', extra)
    if type(added) == 'table' and not string.find(added.err, 'equal or smaller') then error(added.err, 0) end
  end,
  HSETNX = function(name, field, value) redis.call('HSETNX', name, field, value) end,
  SADD = function(name, member) redis.call('SADD', name, member) end,
  RPUSH = function(name, place, item)
    if redis.call('LLEN', name) == tonumber(place) then redis.call('RPUSH', name, item) end
  end,
  -- These replace only what is still as it was read.
  HSWAP = function(name, field, old, new)
    if redis.call('HGET', name, field) == old then redis.call('HSET', name, field, new) end
  end,
  LSWAP = function(name, old, new)
    local place = redis.call('LPOS', name, old)
    if place then redis.call('LSET', name, place, new) end
  end,
  ZSWAP = function(name, old, new)
    local score = redis.call('ZSCORE', name, old)
    if score and redis.call('ZREM', name, old) == 1 then redis.call('ZADD', name, score, new) end
  end,
}

local function apply_writes()
  local at, staged = args.writes, {}
  while at <= #ARGV do
    local parts, name = tonumber(ARGV[at]), PREFIX .. ARGV[at + 2]
    COMMANDS[ARGV[at + 1]](name, unpack(ARGV, at + 3, at + parts))
    if string.sub(name, 1, #key.staged) == key.staged then staged[name] = true end
    at = at + parts + 1
  end
  -- Whoever stages may die.
  for name in pairs(staged) do redis.call('EXPIRE', name, args.staged_seconds or STAGED_SECONDS) end
end

-- Put a staged journal in the place of the session's, with the entries that follow `head` there.
local function swap_journal(session, staged, head)
  for _, entry in ipairs(redis.call('XRANGE', key.journal .. session, '(' .. head, '+')) do
    redis.call('XADD', staged, entry[1], unpack(entry[2]))
  end
  redis.call('RENAME', staged, key.journal .. session)
  redis.call('PERSIST', key.journal .. session)
end
