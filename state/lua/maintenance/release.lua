#!lua flags=allow-oom
-- End the lease of a process that is known to be gone, and hand its steps back. Unless the cause is 'lost', the
-- processes that it started are gone too.
local recovery = require('lib.steps.recovery')
local replies = require('declared.replies')

---@param args maintenance.release
---@return Released
return function(args)
  local interrupted = {}
  local is_gone = recovery.release(args.holder, args.cause, args.detail, interrupted)
  return replies.Released({ interrupted = interrupted, more = not is_gone })
end
