#!lua flags=allow-oom
-- Act on messages from another partition. One that fails must not hold the others up, and is dropped.
local errors = require('lib.core.errors')
local messages = require('lib.partitions.messages')
local outbox = require('lib.partitions.outbox')
local replies = require('declared.replies')

---@param args partitions.deliver
---@return Delivered
return function(args)
  local problems = {}
  outbox.is_watched = true
  for _, message in ipairs(args.messages) do
    problems[#problems + 1] = errors.catch(function() messages.handle(message) end)
  end
  local rest = messages.next_due()
  return replies.Delivered({ problems = problems, again_in = rest < math.huge and math.max(rest, 0) })
end
