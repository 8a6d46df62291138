#!lua flags=allow-oom
-- Take the namespace's settings from the first partition.
local shared = require('lib.partitions.shared')

---@param args partitions.adopt
return function(args) shared.adopt(args.settings) end
