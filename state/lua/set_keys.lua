#!lua flags=allow-oom
-- One stage of a change of encryption key, to the caller's first.
-- In:  any_key, stage: 'ask', 'accept' (it may be written with too), 'insist' (only it may be) or 'retire' (no other is needed)
-- Out: {the keys that readers must hold, those that may be written with, the workers that stand in the way}
local reading, writing, in_the_way = meta[5] or '', meta[6] or 'none', {}
local function with_own(list)
  return string.find(list, WRITE_KEY, 1, true) and list or (list == '' and WRITE_KEY or list .. ',' .. WRITE_KEY)
end

for _, holder in ipairs(redis.call('ZRANGEBYSCORE', key.holders, now, '+inf')) do
  local about = redis.call('HMGET', key.holder .. holder, 'worker', 'held_keys', 'write_key')
  if args.stage == 'accept' and not string.find(about[2] or 'none', WRITE_KEY, 1, true)
    or args.stage == 'insist' and about[3] ~= WRITE_KEY then in_the_way[#in_the_way + 1] = about[1] end
end
if #in_the_way > 0 or args.stage == 'ask' then return {reading, writing, in_the_way} end

if args.stage == 'accept' then reading, writing = with_own(reading), with_own(writing) end
if args.stage == 'insist' then writing = WRITE_KEY end
if args.stage == 'retire' and writing == WRITE_KEY then reading = WRITE_KEY end
stamp_format()
redis.call('HSET', key.meta, 'read_keys', reading, 'write_keys', writing)
return {reading, writing, in_the_way}
