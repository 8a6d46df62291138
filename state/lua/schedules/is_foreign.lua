#!lua flags=no-writes
-- Whether a session would refuse a schedule's runs.
local schedules = require('lib.runs.schedules')

---@param args schedules.is_foreign
---@return boolean
return function(args) return schedules.is_foreign(args.session, args.owner, args.scope) end
