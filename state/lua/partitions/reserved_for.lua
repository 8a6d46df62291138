#!lua flags=no-writes
-- At a name's home: the only partition in which it can be in use.
local call = require('lib.core.call')
local keys = require('declared.keys')

---@param args partitions.reserved_for
---@return number
return function(args)
  local partition = redis.call('HGET', keys.reservation(args.name), 'partition')
  return tonumber(partition) or call.partition
end
