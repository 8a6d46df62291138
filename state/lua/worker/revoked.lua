#!lua flags=no-writes
-- The attempts that were lately taken from a holder because their runs were cancelled.
local keys = require('declared.keys')

---@param args worker.revoked
---@return string[]
return function(args) return redis.call('SMEMBERS', keys.revoked(args.holder)) end
