#!lua flags=allow-oom
-- Let a session's erasure find a fork that is about to be made in another partition.
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local sessions = require('lib.sessions.sessions')

---@param args partitions.list_fork
---@return string[]?
return function(args)
  if journal.head(args.source) == '' then return nil end
  redis.call('SADD', keys.forks(args.source), args.fork)
  redis.call('HSET', keys.about(args.source), 'forked', args.token)
  return sessions.heritage(args.source)
end
