-- What a run has spent, and its budget. The counters are fields of its hash, and of its session's.
--include records
local COUNTERS = {'input_tokens', 'output_tokens', 'nano_dollars', 'requests', 'unpriced'}

local function lineage(run)
  local runs = {}
  while run do
    runs[#runs + 1] = run
    run = run.parent and load_run(run.parent)
  end
  return runs
end

-- Add the argument `usage` to the run, to each of its ancestors, and to their sessions.
local function charge(run)
  for _, each in ipairs(args.usage and lineage(run) or {}) do
    for _, counter in ipairs(COUNTERS) do
      if args.usage[counter] > 0 then
        local amount = string.format('%.0f', args.usage[counter])
        redis.call('HINCRBY', key.run .. each.id, counter, amount)
        redis.call('HINCRBY', key.about .. each.session, counter, amount)
      end
    end
  end
  return args.usage
end

local function count_step(run)
  for _, each in ipairs(lineage(run)) do redis.call('HINCRBY', key.run .. each.id, 'steps', 1) end
end

-- The run or ancestor whose budget is spent, and what of it. The limit on steps stops only a `new` step.
local function overspent(run, new)
  for _, each in ipairs(run.budgeted and lineage(run) or {}) do
    local budget = each.budget
    if budget then
      local spent = redis.call('HMGET', key.run .. each.id, 'input_tokens', 'output_tokens', 'nano_dollars', 'unpriced', 'steps')
      for i = 1, 5 do spent[i] = tonumber(spent[i]) or 0 end
      if budget.tokens and spent[1] + spent[2] >= budget.tokens then
        return each, string.format('%.0f of %.0f tokens', spent[1] + spent[2], budget.tokens)
      elseif budget.nano_dollars and spent[3] >= budget.nano_dollars then
        return each, string.format('$%.4f of $%.4f', spent[3] / 1e9, budget.nano_dollars / 1e9)
      elseif budget.nano_dollars and spent[4] > 0 then
        return each, 'it limits cost, and a model has no known price: give its agent prices='
      elseif new and budget.steps and spent[5] >= budget.steps then
        return each, string.format('%.0f of %.0f steps', spent[5], budget.steps)
      end
    end
  end
end
