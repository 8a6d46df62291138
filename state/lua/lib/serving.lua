-- How many live processes serve a queue and, if one is named, know a handler.
--include records
local function serving_holders(queue, handler)
  local count = 0
  for _, holder in ipairs(redis.call('ZRANGEBYSCORE', key.holders, now, '+inf')) do
    local found = redis.call('HMGET', key.holder .. holder, 'queue:' .. queue, 'can:' .. (handler or ''))
    if found[1] and (found[2] or not handler) then count = count + 1 end
  end
  return count
end
