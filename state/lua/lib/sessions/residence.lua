-- Where a session is. An archived one can be appended to, and its journal in Redis is then only a tail. Whatever must
-- read it fails before its first write, and is sent again once the session has been restored.
local keys = require('declared.keys')
local meta = require('lib.core.meta')

local residence = {}

local SESSION_BYTES = 32
local known = {}

-- If it is archived, the id of its last entry there. If a newer perdure must handle it, that one's format.
---@return string|false? archived, integer|false? newer
function residence.of(session)
  if not (meta.archive or meta.newest) then return end
  known[session] = known[session] or redis.call('HMGET', keys.about(session), 'archived', 'needs')
  local archived, needs = unpack(known[session])
  return archived, needs and tonumber(needs) > tonumber(keys.FORMAT) and tonumber(needs)
end

function residence.is_newer(session) return (select(2, residence.of(session))) end

function residence.need_known_format(session)
  local newer = residence.is_newer(session)
  if newer then error('PERDURE_SESSION_FORMAT ' .. newer, 0) end
end

function residence.need(session)
  residence.need_known_format(session)
  if residence.of(session) then error('PERDURE_ARCHIVED ' .. session, 0) end
end

-- The session and the fingerprint of an archived run.
---@return string? session, string? fingerprint
function residence.archived_run(id)
  local left = meta.archive and redis.call('HGET', keys.archived_runs(), id)
  if left then return string.sub(left, 1, SESSION_BYTES), string.sub(left, SESSION_BYTES + 1) end
end

return residence
