#!lua flags=no-writes
-- Which of these steps may still have an attempt. The records of such steps are never archived.
local keys = require('declared.keys')
local steps = require('lib.steps.steps')

---@param args queries.unfinished
---@return string[]
return function(args)
  local found = {}
  for _, ref in ipairs(args.steps) do
    local run, id = steps.split(ref)
    if redis.call('HEXISTS', keys.steps(run), id) == 1 then found[#found + 1] = ref end
  end
  return found
end
