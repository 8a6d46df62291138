-- Until a namespace has been moved to a cluster, the layout there is 'COUNT moving TURN ORIGIN'. Only the command that
-- has this turn on that server expects it, so an earlier one can write no more.
local call = require('lib.core.call')
local keys = require('declared.keys')
local meta = require('lib.core.meta')

local movers = {}

---@return number? turn
---@return string? origin
function movers.of(layout)
  local turn, origin = string.match(layout or '', ' moving (%d+) (.+)$')
  return tonumber(turn), origin
end

-- The turn is the settings' version too, so that an earlier command cannot spread its layout.
function movers.mark() redis.call('HSET', keys.meta(), 'layout', call.layout, 'settings', (movers.of(call.layout))) end

-- Returns whether the partition is now the caller's.
function movers.take_over()
  local turn, origin = movers.of(meta.layout)
  local own_turn, own_origin = movers.of(call.layout)
  if not turn or origin ~= own_origin or turn > own_turn then return false end
  movers.mark()
  return true
end

return movers
