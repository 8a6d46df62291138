#!lua flags=no-writes
-- The namespace's settings, for the other partitions.
local call = require('lib.core.call')
local meta = require('lib.core.meta')
local shared = require('lib.partitions.shared')

---@return string
return function()
  if meta.layout and meta.layout ~= call.layout then error('PERDURE_LAYOUT ' .. meta.layout, 0) end
  return meta.layout and shared.encode() or ''
end
