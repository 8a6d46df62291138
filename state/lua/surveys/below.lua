#!lua flags=no-writes
-- Steps of a run's descendants that wait for a person. Of a large tree it gives some, and the same ones each time.
local budget = require('lib.core.budget')
local keys = require('declared.keys')
local replies = require('declared.replies')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')

local function first_page(key) return redis.call('SSCAN', key, '0', 'COUNT', 100)[2] end

---@param step Step
local function needs_a_person(step)
  return step.place == 'parked' or step.place == 'uncertain' or step.wait == 'approval' or step.wait == 'question'
end

---@param args surveys.below
---@return StoredBelow
return function(args)
  local found, unfinished = first_page(keys.attention(args.run)), first_page(keys.children(args.run))
  for _, id in ipairs(unfinished) do
    if budget.is_spent() then break end
    budget.spend(2)
    local run = runs.peek(id)
    for _, step in ipairs(run and select(2, steps.pages(run)('0')) or {}) do
      if needs_a_person(step) then found[#found + 1] = steps.ref(step) end
    end
    for _, child in ipairs(first_page(keys.children(id))) do
      unfinished[#unfinished + 1] = child
    end
  end
  return replies.StoredBelow({ steps = found, held = redis.call('SCARD', keys.attention(args.run)) })
end
