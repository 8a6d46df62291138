-- What an attempt of a reconciled call may have left that can still act. `step.spawned` is 'KIND FENCE HOLDER'.
--   process  It started a process. Its holder ends that, or whoever sees its holder's process gone.
--   thread   Its code still runs, until its holder says otherwise or is gone.
--   stray    It started a process that nobody can end.
local keys = require('declared.keys')

local remains = {}

---@param step Step
function remains.set(step, kind, fence, holder) step.spawned = kind and table.concat({ kind, fence, holder }, ' ') end

-- Those of the attempt whose outcome is unknown: their kind, and the key of that attempt's holder.
---@param step Step
---@return string? kind, string holder
function remains.of_doubted(step)
  local kind, fence, holder = string.match(step.spawned or '', '^(%S+) (%S+) (.*)$')
  return fence == step.doubted and kind or nil, keys.holder(holder or '')
end

---@param step Step
function remains.give_up(step) step.spawned = string.gsub(step.spawned, '^%S+', 'stray') end

return remains
