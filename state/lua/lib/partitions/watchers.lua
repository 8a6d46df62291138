-- Steps that wait for a business key which a step of another partition owns, or whose result is archived there.
-- Their own partition keeps them in line, and wakes none until it hears that the owner has ended.
local call = require('lib.core.call')
local keys = require('declared.keys')
local outbox = require('lib.partitions.outbox')
local places = require('lib.steps.places')
local residence = require('lib.sessions.residence')

local watchers = {}

function watchers.watch(effect, partition)
  redis.call('SET', keys.effect_away(effect), partition)
  outbox.send(partition, 'watch', effect, call.partition)
end

-- For the sweep, since a failover may have lost a message.
function watchers.remind(effect)
  local partition = call.partitions > 1 and tonumber(redis.call('GET', keys.effect_away(effect)))
  if partition then watchers.watch(effect, partition) end
end

function watchers.tell(effect)
  for _, partition in ipairs(redis.call('SMEMBERS', keys.effect_watchers(effect))) do
    outbox.send(tonumber(partition), 'released', effect)
  end
  redis.call('DEL', keys.effect_watchers(effect))
end

-- Returns the session that must first come back from the archive, if there is one.
function watchers.on_watch(effect, partition)
  redis.call('SADD', keys.effect_watchers(effect), partition)
  local owner, session = unpack(redis.call('HMGET', keys.effect(effect), 'owner', 'session'))
  if owner then return end
  if not (session and residence.of(session)) then return watchers.tell(effect) end
  redis.call('SADD', keys.wanted_by(session), 'effect:' .. effect)
  return session
end

function watchers.on_released(effect)
  redis.call('DEL', keys.effect_away(effect))
  places.offer_effect(effect)
end

return watchers
