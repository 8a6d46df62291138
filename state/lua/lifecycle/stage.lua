#!lua
-- Write one page of an import under names that nothing else reads. A full Redis refuses it.
local meta = require('lib.core.meta')
local writes = require('lib.sessions.writes')

---@param args lifecycle.stage
return function(args)
  meta.stamp()
  writes.apply(args.page, args.staged_seconds)
end
