-- Where a session is. An archived one can be appended to, and its journal in Redis is then only a tail. Whatever must
-- read it fails before its first write, and is sent again once the session has been woken.
local residences = {}

-- If it is archived, the id of the last entry there. If a newer perdure must handle it, that one's format.
local function residence(session)
  if not (meta[7] or meta[8]) then return end
  residences[session] = residences[session] or redis.call('HMGET', key.about .. session, 'archived', 'needs')
  local archived, needs = residences[session][1], tonumber(residences[session][2])
  return archived, needs and needs > tonumber(FORMAT) and needs
end

local function need_known_format(session)
  local _, newer = residence(session)
  if newer then error('PERDURE_SESSION_FORMAT ' .. newer, 0) end
end

local function need(session)
  need_known_format(session)
  if residence(session) then error('PERDURE_ARCHIVED ' .. session, 0) end
end

-- An archived run leaves its session, followed by its fingerprint.
local function archived_run(id)
  local left = meta[7] and redis.call('HGET', key.archived_runs, id)
  if left then return string.sub(left, 1, 32), string.sub(left, 33) end
end

local function time_of(entry)
  return tonumber(string.match(entry, '^%d+'))
end

local function head_of(session)
  local latest = redis.pcall('XREVRANGE', key.journal .. session, '+', '-', 'COUNT', 1)[1]
  return latest and latest[1] or redis.call('HGET', key.about .. session, 'archived') or ''
end

local function next_entry_id(session)
  local archived = residence(session)
  -- The clock may have been set back, and a tail must still follow what is archived.
  if archived and time_of(archived) >= now and redis.call('EXISTS', key.journal .. session) == 0 then
    return string.format('%.0f-0', time_of(archived) + 1)
  end
  return '*'
end
