#!lua flags=no-writes
-- Whether a part of an export's session can be stored here.
local importing = require('lib.sessions.importing')

---@param args lifecycle.import_check
---@return string
return function(args) return (importing.obstacle(args.part)) end
