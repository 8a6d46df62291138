#!lua flags=no-writes
-- Check that each step that is listed as running, parked, uncertain, awaiting a person or limited is so.
local budget = require('lib.core.budget')
local keys = require('declared.keys')
local lines = require('lib.steps.lines')
local replies = require('declared.replies')
local scans = require('lib.core.scans')
local steps = require('lib.steps.steps')

local FEW_GATES = 500

local function all_indexes()
  local stack = { { key = keys.uncertain(), place = 'uncertain' }, { key = keys.parked(), place = 'parked' } }
  local function add(item) stack[#stack + 1] = item end
  add({ key = keys.approvals(), place = 'approval' })
  add({ key = keys.questions(), place = 'question' })
  for _, group in ipairs(redis.call('SMEMBERS', keys.parked_groups())) do
    add({ key = keys.parked_group(group), place = 'parked' })
  end
  for _, holder in ipairs(redis.call('ZRANGE', keys.holders(), 0, -1)) do
    add({ key = keys.held(holder), place = 'running', holder = holder })
  end
  for _, counter in ipairs(redis.call('HKEYS', keys.held_back())) do
    local queue = string.match(counter, '^limited:([^~].*)$')
    if queue then add({ key = keys.gates(queue), queue = queue }) end
  end
  return stack
end

-- The sum must be taken at one moment, so a queue with very many gates goes unchecked.
local function has_wrong_count(queue)
  local waiting, all = 0, redis.call('ZRANGE', keys.gates(queue), 0, FEW_GATES)
  for _, gate in ipairs(all) do
    waiting = waiting + redis.call('ZCARD', lines.key(queue, gate))
  end
  budget.spend(#all / 2)
  return #all <= FEW_GATES and waiting ~= tonumber(redis.call('HGET', keys.held_back(), 'limited:' .. queue))
end

---@param args queries.check_indexes
---@return Checked
return function(args)
  local problems = {}
  local rest = scans.work_through(args.rest and cjson.decode(args.rest) or all_indexes(), function(index, push)
    if index.queue and not index.cursor and has_wrong_count(index.queue) then
      problems[#problems + 1] = 'queue ' .. index.queue .. ' has a wrong count of limited steps'
    end
    local cursor, scored = unpack(redis.call('ZSCAN', index.key, index.cursor or '0', 'COUNT', 100))
    index.cursor = cursor
    if cursor ~= '0' then push(index) end
    for i = 1, #scored, 2 do
      local step = not index.queue and steps.at(scored[i]) or {}
      if index.queue then
        push({ key = lines.key(index.queue, scored[i]), place = 'limit' })
      elseif (step.place ~= index.place and step.wait ~= index.place) or step.holder ~= index.holder then
        problems[#problems + 1] = 'step ' .. scored[i] .. ' is listed as ' .. index.place .. ' but is not'
      end
    end
    budget.spend(1 + #scored)
  end)
  return replies.Checked({ problems = problems, rest = rest })
end
