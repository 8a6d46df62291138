#!lua flags=no-writes
-- Check that every lease, parked or uncertain entry and open approval points at a step that is in that place.
-- In:  nothing
-- Out: problems
--include records
local problems = {}

local function check(index, place, holder)
  for _, ref in ipairs(redis.call('ZRANGE', index, 0, -1)) do
    local step = load_step(split_ref(ref))
    if not step or (step.place ~= place and step.wait ~= place) or step.holder ~= holder then
      problems[#problems + 1] = 'step ' .. ref .. ' is listed as ' .. place .. ' but is not'
    end
  end
end

check(key.uncertain, 'uncertain')
check(key.parked, 'parked')
for _, group in ipairs(redis.call('SMEMBERS', key.parked_groups)) do check(key.parked_group .. group, 'parked') end
check(key.approvals, 'approval')
for _, holder in ipairs(redis.call('ZRANGE', key.holders, 0, -1)) do check(key.held .. holder, 'running', holder) end
for _, counter in ipairs(redis.call('HKEYS', key.held_back)) do
  local queue, waiting = string.match(counter, '^limited:(.*)$'), 0
  for _, gate in ipairs(queue and redis.call('ZRANGE', key.gates .. queue, 0, -1) or {}) do
    check(key.gate_line .. queue .. ':' .. gate, 'limit')
    waiting = waiting + redis.call('ZCARD', key.gate_line .. queue .. ':' .. gate)
  end
  if queue and waiting ~= tonumber(redis.call('HGET', key.held_back, counter)) then
    problems[#problems + 1] = 'queue ' .. queue .. ' has a wrong count of limited steps'
  end
end
return problems
