#!lua flags=no-writes
-- Whether a run is in this partition, or in its archive.
local keys = require('declared.keys')
local residence = require('lib.sessions.residence')

---@param args queries.has_run
---@return boolean
return function(args)
  if redis.call('EXISTS', keys.run(args.run)) == 1 then return true end
  return residence.archived_run(args.run) ~= nil
end
