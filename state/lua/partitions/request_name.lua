#!lua flags=allow-oom
-- The first step to a name that this partition may not have.
local names = require('lib.partitions.names')

---@param args partitions.request_name
---@return string?
return function(args) return not names.is_in_use(args.name) and names.request(args.name) or nil end
