#!lua
-- Add a stretch of the runs to the lists that the release which stored them did not keep.
local budget = require('lib.core.budget')
local keys = require('declared.keys')
local positions = require('lib.core.positions')
local replies = require('declared.replies')
local runs = require('lib.runs.runs')

local STRETCH = 100

---@param args lifecycle.reindex
---@return Reindexed
return function(args)
  local stretch, added = positions.after(keys.runs(), args.after, STRETCH), 0
  for _, at in ipairs(stretch) do
    local is_readable, run = pcall(runs.peek, positions.member(at))
    local lacked = 0
    for _, index in ipairs(is_readable and run and (run.tenant or run.parent) and runs.indexes(run) or {}) do
      lacked = lacked + redis.call('ZADD', index, 'NX', assert(run).accepted, positions.member(at))
    end
    added = added + math.min(lacked, 1)
    budget.spend(2)
  end
  return replies.Reindexed({ added = added, last = stretch[STRETCH] })
end
