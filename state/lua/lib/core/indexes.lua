-- Writes to sorted sets and counters that every run touches. When a script serves several calls, each key gets one
-- command at the end, and not one for each call. Such a script must `flush` before it reads one of those keys.
local call = require('lib.core.call')

local indexes = {}

local scores, raised, counts = {}, {}, {}

function indexes.flush()
  for key, members in pairs(scores) do
    local added, removed, n, m = {}, {}, 0, 0
    for member, score in pairs(members) do
      if score then
        added[n + 1], added[n + 2], n = score, member, n + 2
      else
        removed[m + 1], m = member, m + 1
      end
    end
    if n > 0 then redis.call('ZADD', key, unpack(added)) end
    if m > 0 then redis.call('ZREM', key, unpack(removed)) end
  end
  for key, arguments in pairs(raised) do
    redis.call('ZADD', key, 'XX', 'GT', unpack(arguments))
  end
  for key, fields in pairs(counts) do
    for field, count in pairs(fields) do
      redis.call('HINCRBY', key, field, count)
    end
  end
  scores, raised, counts = {}, {}, {}
end

local function kept(kind, key)
  kind[key], call.flush = {}, indexes.flush
  return kind[key]
end

function indexes.add(key, score, member)
  if not call.is_grouped then return redis.call('ZADD', key, score, member) end
  (scores[key] or kept(scores, key))[member] = score
end

function indexes.remove(key, member)
  if not call.is_grouped then return redis.call('ZREM', key, member) end
  (scores[key] or kept(scores, key))[member] = false
end

-- Only a member that is there, and only to a higher score.
function indexes.raise(key, score, member)
  if not call.is_grouped then return redis.call('ZADD', key, 'XX', 'GT', score, member) end
  local arguments = raised[key] or kept(raised, key)
  local n = #arguments
  arguments[n + 1], arguments[n + 2] = score, member
end

function indexes.count(key, field)
  if not call.is_grouped then return redis.call('HINCRBY', key, field, '1') end
  local fields = counts[key] or kept(counts, key)
  fields[field] = (fields[field] or 0) + 1
end

return indexes
