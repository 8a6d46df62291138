#!lua flags=allow-oom
-- Make these seeds due for a review, and return some of those that are due.
local clock = require('lib.core.clock')
local keys = require('declared.keys')

---@param args workspaces.due_seeds
---@return string[]
return function(args)
  for _, seed in ipairs(args.seeds) do
    redis.call('ZADD', keys.seeds(), 'XX', 0, seed)
  end
  return redis.call('ZRANGEBYSCORE', keys.seeds(), '-inf', clock.timers, 'LIMIT', 0, 100)
end
