#!lua flags=no-writes
-- The sessions that have waited longest to come back from the archive.
local keys = require('declared.keys')

---@return string[]
return function() return redis.call('ZRANGE', keys.wanted(), 0, 99) end
