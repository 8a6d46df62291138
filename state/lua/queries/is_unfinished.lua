#!lua flags=no-writes
-- Whether a run has yet to end. It needs no archive.
local keys = require('declared.keys')

---@param args queries.is_unfinished
---@return boolean
return function(args) return redis.call('ZSCORE', keys.active(), args.run) ~= false end
