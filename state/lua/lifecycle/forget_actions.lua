#!lua flags=allow-oom
-- Take the entries about some runs out of the log of what operators did.
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local cursors = require('lib.core.cursors')
local keys = require('declared.keys')

---@param args lifecycle.forget_actions
return function(args)
  repeat
    local cursor, scored = cursors.scan('ZSCAN', keys.actions(), call.bookmark.cursor or '0', 'COUNT', 200)
    for i = 1, #scored, 2 do
      if args.runs[string.match(scored[i], '^[^\n]*"run":"([^"]*)"') or ''] then
        redis.call('ZREM', keys.actions(), scored[i])
      end
    end
    call.bookmark.cursor = cursor
    budget.spend(#scored / 4)
    if cursor ~= '0' and budget.is_spent() then call.again() end
  until cursor == '0'
end
