#!lua flags=no-writes
-- The first page of these records of a workflow's observations.
local budget = require('lib.core.budget')
local keys = require('declared.keys')

local CHUNK = 50

---@param args queries.observations
---@return string[]
return function(args)
  local hash, found = keys.inner(args.lease.run .. ':' .. args.lease.step), {}
  repeat
    local fields, first = {}, args.first + #found
    for number = first, math.min(first + CHUNK - 1, args.last) do
      fields[#fields + 1] = 'seen:' .. number
    end
    for _, record in ipairs(redis.call('HMGET', hash, unpack(fields))) do
      found[#found + 1] = budget.spend_on(record or '')
    end
    budget.spend(#fields / 5)
  until args.first + #found > args.last or not budget.has_room()
  return found
end
