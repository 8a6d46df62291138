#!lua flags=allow-oom
-- Apply one page of raw writes, even if Redis is full.
local writes = require('lib.sessions.writes')

---@param args lifecycle.write
return function(args) writes.apply(args.page) end
