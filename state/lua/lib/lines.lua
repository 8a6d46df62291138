-- The steps that a limit holds back. A gate is one limit, or one tenant's part of it. It has a line for each queue, in
-- which tenants take turns, and that queue's claims look at it when its time in `gates` has come.
--include records
--include jobs
local function line_of(step)
  return step.queue .. ':' .. step.gate
end

local function join_line(step, gate, look_at)
  step.gate = gate
  local line, rounds = key.gate_line .. line_of(step), key.gate_rounds .. line_of(step)
  local current = tonumber(redis.call('ZRANGE', line, 0, 0, 'WITHSCORES')[2]) or 0
  local round = math.max(current, tonumber(redis.call('HGET', rounds, step.tenant or '')) or 0) + 1
  redis.call('HSET', rounds, step.tenant or '', round)
  redis.call('ZADD', line, round, step_ref(step))
  redis.call('HINCRBY', key.held_back, 'limited:' .. step.queue, 1)
  redis.call('SADD', key.gate_queues .. gate, step.queue)
  if redis.call('ZADD', key.gates .. step.queue, 'LT', 'CH', look_at, gate) == 1 then
    announce(key.wake .. rq_queue(step.queue))
  end
end

-- `step` needs only run, id, queue, gate and tenant.
local function leave_line(step)
  local line, rounds = key.gate_line .. line_of(step), key.gate_rounds .. line_of(step)
  local round = redis.call('ZSCORE', line, step_ref(step))
  if round then
    redis.call('ZREM', line, step_ref(step))
    redis.call('HINCRBY', key.held_back, 'limited:' .. step.queue, -1)
    if redis.call('HGET', rounds, step.tenant or '') == round then redis.call('HDEL', rounds, step.tenant or '') end
  end
  if redis.call('EXISTS', line) == 0 then
    redis.call('DEL', rounds)
    redis.call('ZREM', key.gates .. step.queue, step.gate)
    redis.call('SREM', key.gate_queues .. step.gate, step.queue)
  end
  step.gate, step.limit = nil, nil
end

local function release_slots(step)
  for _, gate in ipairs(step.slots) do
    redis.call('SREM', key.slots .. gate, step_ref(step))
    for _, queue in ipairs(redis.call('SMEMBERS', key.gate_queues .. gate)) do
      if redis.call('ZADD', key.gates .. queue, 'LT', 'CH', timer_now, gate) == 1 then
        announce(key.wake .. rq_queue(queue))
      end
    end
  end
  step.slots, step.model_key, step.cooling = nil, nil, nil
end
