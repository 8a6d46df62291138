#!lua flags=allow-oom
-- Note when a schedule is next due, so that a fleet which has scaled to zero is woken for it.
local keys = require('declared.keys')

---@param args maintenance.expect_tick
return function(args) redis.call('ZADD', keys.ticks(), args.at, args.handler .. ' ' .. args.schedule) end
