#!lua flags=allow-oom
-- The first write to a namespace fixes the number of its partitions.
local call = require('lib.core.call')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local movers = require('lib.partitions.movers')
local shared = require('lib.partitions.shared')

---@return string
return function()
  if not meta.layout and not movers.of(call.layout) then
    meta.stamp()
    redis.call('HSET', keys.meta(), 'layout', call.layout, 'settings', 1)
  elseif meta.layout ~= call.layout then
    error('PERDURE_LAYOUT ' .. (meta.layout or call.layout), 0)
  end
  return shared.encode()
end
