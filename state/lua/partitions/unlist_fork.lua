#!lua flags=allow-oom
-- Forget a fork that has been erased in another partition, unless another has been listed meanwhile.
local keys = require('declared.keys')

---@param args partitions.unlist_fork
return function(args)
  if (redis.call('HGET', keys.about(args.source), 'forked') or '') ~= args.forked then return end
  redis.call('SREM', keys.forks(args.source), args.fork)
end
