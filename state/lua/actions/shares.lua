#!lua flags=no-writes
-- This partition's share of some bulk actions, each with one page of its runs.
local actions = require('lib.core.actions')
local keys = require('declared.keys')
local replies = require('declared.replies')

---@param args actions.shares
---@return Share[]
return function(args)
  local found, first = {}, args.after and '(' .. args.after or '-'
  for _, bulk in ipairs(args.bulks) do
    local entry = actions.of_bulk(bulk)
    if entry then
      local runs = redis.call('ZRANGEBYLEX', keys.action_runs(bulk), first, '+', 'LIMIT', 0, args.count)
      found[#found + 1] = replies.Share({ bulk = bulk, serial = entry.serial, size = entry.count, runs = runs })
    end
  end
  return found
end
