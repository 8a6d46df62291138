-- How much work one run of a script may do on users' data, so that Redis keeps answering others. A unit is about
-- 10 microseconds. Work is counted and not timed, because newer servers stop the clock while a script runs.
local budget = {}

local UNITS, BYTES_PER_UNIT = 400, 4096
local left = UNITS

function budget.spend(units) left = left - units end

---@generic T
---@param payload T
---@return T
function budget.spend_on(payload)
  if payload then left = left - #payload / BYTES_PER_UNIT end
  return payload
end

function budget.is_spent() return left <= 0 end

-- Whether to begin a transition. Each begins with half of the budget, so one of ordinary size is never split.
function budget.has_room() return left > UNITS / 2 end

return budget
