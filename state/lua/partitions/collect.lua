#!lua flags=allow-oom
-- Give a relay the messages that are due, and drop those that it has delivered. Any others come due again.
local clock = require('lib.core.clock')
local keys = require('declared.keys')
local lender = require('lib.partitions.lender')
local messages = require('lib.partitions.messages')
local outbox = require('lib.partitions.outbox')
local replies = require('declared.replies')

local PER_CALL, LENT_FOR = 200, 2000

---@param args partitions.collect
---@return Collected
return function(args)
  outbox.is_watched = true
  for message, lent_until in pairs(args.delivered) do
    -- One that was sent anew meanwhile has another time.
    if tonumber(redis.call('ZSCORE', keys.outbox(), message)) == lent_until then
      redis.call('ZREM', keys.outbox(), message)
    end
  end
  lender.serve(args.stalls or {})
  local due, lent_until =
    redis.call('ZRANGEBYSCORE', keys.outbox(), '-inf', clock.now, 'LIMIT', 0, PER_CALL), clock.now + LENT_FOR
  for _, message in ipairs(due) do
    redis.call('ZADD', keys.outbox(), lent_until, message)
  end
  local rest = messages.next_due()
  return replies.Collected({
    messages = due,
    lent_until = lent_until,
    again_in = rest < math.huge and math.max(rest, 0),
  })
end
