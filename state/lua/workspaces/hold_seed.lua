#!lua
-- List a session as a user of a shared seed, and store the seed if it comes with the call and is not here. Returns the
-- digest of the seed that is here, if there is one.
local clock = require('lib.core.clock')
local documents = require('lib.sessions.documents')
local keys = require('declared.keys')
local meta = require('lib.core.meta')

---@param args workspaces.hold_seed
---@return string?
return function(args)
  local about = keys.about(args.seed)
  local digest = redis.call('HGET', about, 'digest')
  if not digest then
    if not args.files then return nil end
    meta.stamp()
    digest = args.digest
    documents.write({ id = '', session = args.seed }, nil, { files = { args.files } })
    -- As a part of itself, it is left alone by retention, and is no session to an export or an erasure.
    redis.call('HSET', about, 'digest', digest, 'part_of', args.seed)
  end
  -- The mark stops an erasure that found the seed unused.
  redis.call('HSET', about, 'forked', args.token)
  redis.call('ZADD', keys.seed_users(args.seed), clock.timers + args.grace, args.user)
  redis.call('ZADD', keys.seeds(), 'NX', clock.timers + args.grace, args.seed)
  return digest
end
