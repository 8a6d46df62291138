#!lua flags=no-writes
-- All of a session's documents.
local keys = require('declared.keys')
local residence = require('lib.sessions.residence')

---@param args queries.documents
---@return any[]
return function(args)
  residence.need(args.session)
  return redis.call('HGETALL', keys.docs(args.session))
end
