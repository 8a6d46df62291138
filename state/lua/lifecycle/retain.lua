#!lua flags=allow-oom
-- Set for how long finished sessions are kept, or only ask.
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local shared = require('lib.partitions.shared')

---@param args lifecycle.retain
---@return any[]
return function(args)
  if args.name then
    meta.stamp()
    if args.keep then
      redis.call('HSET', keys.retention(), args.name, args.keep)
    else
      redis.call('HDEL', keys.retention(), args.name)
    end
    redis.call('HDEL', keys.meta(), 'survey_due')
    shared.changed()
  end
  return redis.call('HGETALL', keys.retention())
end
