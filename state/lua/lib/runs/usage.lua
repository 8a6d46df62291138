-- What a run has spent, and its budget. The counters are fields of its hash, and of its session's.
local keys = require('declared.keys')
local runs = require('lib.runs.runs')

local usage = {}

usage.COUNTERS = {
  'input_tokens',
  'output_tokens',
  'nano_dollars',
  'requests',
  'unpriced',
  'cache_read_tokens',
  'cache_write_tokens',
  'reasoning_tokens',
}

-- `counts` are in the order of COUNTERS.
---@return StoredCountersFields
function usage.named(counts)
  local named = {}
  for i, counter in ipairs(usage.COUNTERS) do
    named[counter] = tonumber(counts[i]) or 0
  end
  return named
end

-- The run and its ancestors.
---@param run Run?
---@return Run[]
local function lineage(run)
  local found = {}
  while run do
    found[#found + 1], run = run, run.parent and runs.load(run.parent)
  end
  return found
end

-- Two commands, however many counters there are. Lua's numbers are exact up to 9 million dollars.
local function add(hash, counters, spent)
  local before, after = redis.call('HMGET', hash, unpack(counters)), {}
  for i, counter in ipairs(counters) do
    after[2 * i - 1], after[2 * i] = counter, string.format('%.0f', (tonumber(before[i]) or 0) + spent[counter])
  end
  redis.call('HSET', hash, unpack(after))
end

---@param run Run
---@param spent Counters?
function usage.charge(run, spent)
  if not spent then return end
  local counters = {}
  for _, counter in ipairs(usage.COUNTERS) do
    if (spent[counter] or 0) > 0 then counters[#counters + 1] = counter end
  end
  if #counters == 0 then return end
  for _, each in ipairs(lineage(run)) do
    add(keys.run(each.id), counters, spent)
    add(keys.about(each.session), counters, spent)
  end
end

---@param run Run
function usage.count_step(run)
  for _, each in ipairs(lineage(run)) do
    redis.call('HINCRBY', keys.run(each.id), 'steps', 1)
  end
end

---@param run Run
---@param most Budget
local function exceeded(run, most, is_new)
  local counts = redis.call('HMGET', keys.run(run.id), 'steps', unpack(usage.COUNTERS))
  local started = tonumber(table.remove(counts, 1)) or 0
  local spent = usage.named(counts)
  local tokens, nano_dollars = spent.input_tokens + spent.output_tokens, spent.nano_dollars
  if most.tokens and tokens >= most.tokens then
    return string.format('%.0f of %.0f tokens', tokens, most.tokens)
  elseif most.nano_dollars and nano_dollars >= most.nano_dollars then
    return string.format('$%.4f of $%.4f', nano_dollars / 1e9, most.nano_dollars / 1e9)
  elseif most.nano_dollars and spent.unpriced > 0 then
    return 'it limits cost, and a model has no known price: give its agent prices='
  elseif is_new and most.steps and started >= most.steps then
    return string.format('%.0f of %.0f steps', started, most.steps)
  end
end

-- The run or ancestor whose budget is spent, and what of it. The limit on steps stops only a new step.
---@param run Run
function usage.overspent(run, is_new)
  for _, each in ipairs(run.budgeted and lineage(run) or {}) do
    local what = each.budget and exceeded(each, each.budget, is_new)
    if what then return each, what end
  end
end

return usage
