-- Erasure finds a fork from its source, and from its principal.
local function lists_of_fork(session)
  local about = redis.call('HMGET', key.about .. session, 'source', 'owner')
  return about[1] and {key.forks .. about[1], about[2] and key.forks .. 'owner:' .. about[2] or nil} or {}
end

local function list_fork(session)
  for _, list in ipairs(lists_of_fork(session)) do redis.call('SADD', list, session) end
end
