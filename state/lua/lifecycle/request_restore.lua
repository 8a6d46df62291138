#!lua flags=allow-oom
-- Ask the workers to restore archived sessions. Those that are back are wanted no longer.
local clock = require('lib.core.clock')
local keys = require('declared.keys')
local residence = require('lib.sessions.residence')
local restoring = require('lib.sessions.restoring')

---@param args lifecycle.request_restore
---@return number
return function(args)
  local left = 0
  for _, session in ipairs(args.sessions) do
    if not residence.of(session) then
      restoring.wake_waiters(session)
    else
      left = left + 1
      if args.later then
        redis.call('ZADD', keys.wanted(), 'XX', clock.now, session)
      else
        restoring.request(session)
      end
    end
  end
  return left
end
