-- Whether a tree has anything to lose by failing: effects that would be undone, or a workflow that is under way.
local budget = require('lib.core.budget')
local keys = require('declared.keys')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')

local stakes = {}

local FEW_CHILDREN = 100

-- A tree that is too large to read in one script counts as having something to lose.
---@param run Run
---@param failing Step
local function from(run, failing)
  local own, count = steps.if_few(run), redis.call('SCARD', keys.children(run.id))
  budget.spend(4)
  if not own or count > FEW_CHILDREN or budget.is_spent() then return true end
  if redis.call('EXISTS', keys.undo(run.id), keys.lingering(run.id)) > 0 then return true end
  for _, step in ipairs(own) do
    if step.inner and not (step.harness or step.delegates) then return true end
    -- Its effect may be recorded before the run ends.
    if step.undo and (step.place == 'running' or step.doubted) and steps.ref(step) ~= steps.ref(failing) then
      return true
    end
  end
  for _, id in ipairs(count > 0 and redis.call('SMEMBERS', keys.children(run.id)) or {}) do
    local child = runs.peek(id)
    if child and from(child, failing) then return true end
  end
  return false
end

---@param run Run
---@param failing Step
function stakes.in_tree(run, failing) return from(run.root and runs.load(run.root) or run, failing) end

return stakes
