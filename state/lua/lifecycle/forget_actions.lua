#!lua flags=allow-oom
-- Take the entries about some runs out of the log of what operators did.
local budget = require('lib.core.budget')
local keys = require('declared.keys')
local scans = require('lib.core.scans')

local function pages(cursor)
  local following, scored = unpack(redis.call('ZSCAN', keys.actions(), cursor, 'COUNT', 200))
  budget.spend(#scored / 4)
  return following, scored
end

---@param args lifecycle.forget_actions
return function(args)
  scans.complete('actions', pages, function(member)
    if args.runs[string.match(member, '^[^\n]*"run":"([^"]*)"') or ''] then
      redis.call('ZREM', keys.actions(), member)
    end
  end)
end
