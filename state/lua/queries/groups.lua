#!lua flags=no-writes
-- The groups of parked steps, each of one cause and handler.
local clock = require('lib.core.clock')
local keys = require('declared.keys')
local positions = require('lib.core.positions')
local replies = require('declared.replies')

---@return StoredGroup[]
return function()
  local groups = {}
  for i, group in ipairs(redis.call('SMEMBERS', keys.parked_groups())) do
    local index = keys.parked_group(group)
    local since, latest = positions.score(index, 0) or clock.now, redis.call('ZRANGE', index, -1, -1)[1]
    local size, latest_at = redis.call('ZCARD', index), positions.score(index, -1) or since
    groups[i] = replies.StoredGroup({ id = group, size = size, since = since, latest = latest, latest_at = latest_at })
  end
  return groups
end
