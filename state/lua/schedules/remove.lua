#!lua flags=allow-oom
-- Delete a schedule, unless it has changed since it was read. Its runs go on.
local keys = require('declared.keys')
local schedules = require('lib.runs.schedules')

---@param args schedules.remove
---@return boolean
return function(args)
  local id, state = args.id, schedules.state(args.id)
  if state.revision ~= args.revision then return false end
  schedules.unlist(id, state)
  redis.call('HDEL', keys.schedule('states'), id)
  redis.call('HDEL', keys.schedule('contents'), id)
  redis.call('ZREM', keys.schedules_due(), id)
  return true
end
