-- How sessions belong to each other and to callers.
local keys = require('declared.keys')

local sessions = {}

function sessions.exists(session)
  return redis.call('EXISTS', keys.about(session), keys.journal(session), keys.signals(session)) > 0
end

-- A notice's session, or a check's, holds data of another. They are exported and erased together.
function sessions.derive(session, handler, source)
  redis.call('HSET', keys.about(session), 'part_of', source, 'used:' .. handler, '1')
  redis.call('SADD', keys.derived(source), session)
end

-- The fields and values that a fork takes from its source.
function sessions.heritage(source)
  local fields, found = redis.call('HGETALL', keys.about(source)), {}
  for i = 1, #fields, 2 do
    if fields[i] == 'owner' or string.match(fields[i], '^used:') then
      found[#found + 1], found[#found + 2] = fields[i], fields[i + 1]
    end
  end
  return found
end

-- Erasure finds a fork from its source, and from its principal. `command` is SADD or SREM.
function sessions.index_fork(command, session)
  local source, owner = unpack(redis.call('HMGET', keys.about(session), 'source', 'owner'))
  if source then redis.call(command, keys.forks(source), session) end
  if source and owner then redis.call(command, keys.forks('owner:' .. owner), session) end
end

-- An agent sees all that was said in its session, so every agent and task that used it must be in scope.
---@param scope ScopeFields?
function sessions.in_scope(session, scope)
  if not scope then return true end
  if scope.owner and redis.call('HGET', keys.about(session), 'owner') ~= scope.owner then return false end
  local used = false
  for _, field in ipairs(scope.handlers and redis.call('HKEYS', keys.about(session)) or {}) do
    local handler = string.match(field, '^used:(.+)$')
    if handler and not scope.handlers[handler] then return false end
    used = used or handler ~= nil
  end
  return used or not scope.handlers
end

return sessions
