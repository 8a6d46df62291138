-- Whether a session of an export can be stored here.
local keys = require('declared.keys')
local residence = require('lib.sessions.residence')
local runs = require('lib.runs.runs')
local sessions = require('lib.sessions.sessions')

local importing = {}

-- Returns 'ok', 'imported' (from this very export), or what is taken: 'session', 'effect', or a run's id. The second
-- result says that a part of the session is in place already.
---@param part ImportedPart
function importing.obstacle(part)
  local imported, begun = unpack(redis.call('HMGET', keys.about(part.session), 'imported', 'importing'))
  if imported == part.export then return 'imported' end
  begun = begun == part.export
  if not begun and sessions.exists(part.session) then return 'session' end
  for _, listed in ipairs(part.runs) do
    local run, named = runs.peek(listed.id), listed.key and redis.call('GET', keys.key(listed.key))
    local is_own = begun and run and run.session == part.session and (named or run.id) == run.id
    if not is_own and (run or named or residence.archived_run(listed.id)) then return listed.id end
  end
  for _, effect in ipairs(begun and {} or part.effects) do
    -- Putting back what was erased is no conflict.
    local owner, entry, cut_as = unpack(redis.call('HMGET', keys.effect(effect), 'owner', 'entry', 'cut_as'))
    if owner or entry or cut_as then return 'effect' end
  end
  return 'ok', begun
end

return importing
