#!lua flags=no-writes
-- The groups of parked steps, each of one cause and handler.
-- In:  nothing
-- Out: for each, {group, steps, since when, its latest step}
local groups = {}
for i, group in ipairs(redis.call('SMEMBERS', key.parked_groups)) do
  local index = key.parked_group .. group
  groups[i] = {group, redis.call('ZCARD', index), redis.call('ZRANGE', index, 0, 0, 'WITHSCORES')[2] or now,
    redis.call('ZRANGE', index, -1, -1)[1] or ''}
end
return groups
