#!lua flags=no-writes
-- Steps of a run's descendants that wait for a person. Of a large tree it gives some, and the same ones each time.
local budget = require('lib.core.budget')
local keys = require('declared.keys')
local replies = require('declared.replies')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')

local function first_page(key) return redis.call('SSCAN', key, '0', 'COUNT', 100)[2] end

---@param args surveys.below
---@return StoredBelow
return function(args)
  local held, asking, unfinished = first_page(keys.attention(args.run)), {}, first_page(keys.children(args.run))
  for _, id in ipairs(unfinished) do
    if budget.is_spent() then break end
    budget.spend(2)
    local run = runs.peek(id)
    for _, step in ipairs(run and select(2, steps.pages(run)('0')) or {}) do
      if step.place == 'parked' or step.place == 'uncertain' then held[#held + 1] = steps.ref(step) end
      if step.wait == 'approval' or step.wait == 'question' then asking[#asking + 1] = steps.ref(step) end
    end
    for _, child in ipairs(first_page(keys.children(id))) do
      unfinished[#unfinished + 1] = child
    end
  end
  return replies.StoredBelow({ held = held, asking = asking, all_held = redis.call('SCARD', keys.attention(args.run)) })
end
