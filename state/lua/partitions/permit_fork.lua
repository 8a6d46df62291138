#!lua flags=allow-oom
-- Give leave to make a fork of a session in another partition, or void all such leave. See state/partitions/forks.py.
local names = require('lib.partitions.names')

---@param args partitions.permit_fork
return function(args)
  local permits = names.fork_permits(args.source, args.fork)
  if not args.permit then return redis.call('DEL', permits) and nil end
  redis.call('SADD', permits, args.permit)
  redis.call('EXPIRE', permits, names.PERMIT_SECONDS)
end
