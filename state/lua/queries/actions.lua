#!lua flags=no-writes
-- One page of the log of what operators did, newest first.
local keys = require('declared.keys')

---@param args queries.actions
---@return string[]
return function(args)
  return redis.call(
    'ZREVRANGEBYSCORE',
    keys.actions(),
    args.before and '(' .. args.before or '+inf',
    '-inf',
    'LIMIT',
    0,
    args.count
  )
end
