#!lua flags=no-writes
-- The attempts that a holder has, as far as the store knows.
local keys = require('declared.keys')
local steps = require('lib.steps.steps')

---@param args worker.held
---@return string[]
return function(args)
  local held = {}
  for _, ref in ipairs(redis.call('ZRANGE', keys.held(args.holder), 0, -1)) do
    local step = steps.at(ref)
    held[#held + 1] = step and step.fence and ref .. '@' .. step.fence or nil
  end
  return held
end
