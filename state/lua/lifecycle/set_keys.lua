#!lua flags=allow-oom
-- One stage of a change of encryption key, to the caller's first.
local call = require('lib.core.call')
local holders = require('lib.steps.holders')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local replies = require('declared.replies')
local shared = require('lib.partitions.shared')

local function with_own(list)
  return string.find(list, call.write_key, 1, true) and list or (list == '' and '' or list .. ',') .. call.write_key
end

---@param args lifecycle.set_keys
---@return KeyStage
return function(args)
  local stage, reading, writing, in_the_way = args.stage, meta.read_keys or '', meta.write_keys or 'none', {}
  for _, holder in ipairs(holders.alive()) do
    local worker, held, written = unpack(redis.call('HMGET', keys.holder(holder), 'worker', 'held_keys', 'write_key'))
    local lacks_key = stage == 'accept' and not string.find(held or 'none', call.write_key, 1, true)
    if lacks_key or stage == 'insist' and written ~= call.write_key then in_the_way[#in_the_way + 1] = worker end
  end
  if writing == 'moving' then error('PERDURE_KEY_REFUSED none moving', 0) end
  if #in_the_way == 0 and stage ~= 'ask' then
    if stage == 'accept' then
      reading, writing = with_own(reading), with_own(writing)
    end
    if stage == 'insist' then writing = call.write_key end
    if stage == 'retire' and writing == call.write_key then reading = call.write_key end
    meta.stamp()
    redis.call('HSET', keys.meta(), 'read_keys', reading, 'write_keys', writing)
    shared.changed()
  end
  return replies.KeyStage({ needed = reading, accepted = writing, in_the_way = in_the_way })
end
