#!lua flags=allow-oom
-- Do a share of the backlog.
local catch_up = require('lib.runs.catch_up')

---@return boolean
return function() return catch_up.any() end
