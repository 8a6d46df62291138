-- Messages to other partitions. A script stores one together with its own writes, and a worker relays it: at least
-- once, and in any order. A message is the JSON of its partition, its kind and its arguments, so equal ones are one.
-- lib/partitions/messages has the kinds.
local call = require('lib.core.call')
local channels = require('lib.core.channels')
local clock = require('lib.core.clock')
local keys = require('declared.keys')

local outbox = {}

-- The partition that has the namespace's settings, and lends its limits.
outbox.FIRST = 0

local CANDIDATES = 5

-- Whether a relay knows of this script's messages already.
outbox.is_watched = false

function outbox.wake_relay(candidates)
  for _, holder in ipairs(not outbox.is_watched and candidates or {}) do
    if channels.tell(keys.relay(holder), '') > 0 then break end
  end
  outbox.is_watched = true
end

function outbox.send(...)
  redis.call('ZADD', keys.outbox(), clock.now_text, cjson.encode({ ... }))
  if not outbox.is_watched then outbox.wake_relay(redis.call('ZRANDMEMBER', keys.holders(), CANDIDATES)) end
end

function outbox.send_later(delay, ...) redis.call('ZADD', keys.outbox(), clock.now + delay, cjson.encode({ ... })) end

function outbox.withdraw(...) redis.call('ZREM', keys.outbox(), cjson.encode({ ... })) end

function outbox.send_to_others(...)
  for partition = 0, call.partitions - 1 do
    if partition ~= call.partition then outbox.send(partition, ...) end
  end
end

return outbox
