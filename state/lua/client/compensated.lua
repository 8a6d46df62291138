#!lua flags=no-writes
-- Those of the handlers that have a compensation, in the code of any live worker.
local holders = require('lib.steps.holders')

---@param args client.compensated
---@return string[]
return function(args)
  local found, alive = {}, holders.alive()
  for _, handler in ipairs(args.handlers) do
    for _, holder in ipairs(alive) do
      local policy = holders.policy({ handler = handler }, holder)
      if policy and policy.undo then found[#found + 1] = handler end
      if policy then break end
    end
  end
  return found
end
