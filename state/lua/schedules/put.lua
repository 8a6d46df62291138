#!lua
-- Store a schedule, unless it has changed since it was read.
local call = require('lib.core.call')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local schedules = require('lib.runs.schedules')

---@param args schedules.put
---@return boolean
return function(args)
  local id, before = args.id, schedules.state(args.id)
  if before.revision ~= args.replaces then return before.revision == args.state.revision end
  meta.stamp()
  schedules.unlist(id, before)
  schedules.list(id, args.state)
  schedules.save(id, args.state)
  redis.call('HSET', keys.schedule('contents'), id, call.payload(args.content))
  redis.call('ZADD', keys.schedules_due(), args.state.due, id)
  return true
end
