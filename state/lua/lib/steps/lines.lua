-- The steps that a limit holds back. A gate is one limit, or one tenant's part of it. It has a line for each queue, in
-- which tenants take turns, and that queue's claims look at it when its time in the key `gates` has come.
local call = require('lib.core.call')
local channels = require('lib.core.channels')
local clock = require('lib.core.clock')
local jobs = require('lib.steps.jobs')
local keys = require('declared.keys')
local outbox = require('lib.partitions.outbox')
local positions = require('lib.core.positions')
local steps = require('lib.steps.steps')

local lines = {}

local function look_at(queue, gate, time, quietly)
  local is_sooner = redis.call('ZADD', keys.gates(queue), 'LT', 'CH', time, gate) == 1
  if is_sooner and not quietly then channels.wake(jobs.origin(queue)) end
end

function lines.key(queue, gate) return keys.gate_line(queue .. ':' .. gate) end

---@param step Step
function lines.join(step, gate, time, quietly)
  step.gate = gate
  local line, rounds = lines.key(step.queue, gate), keys.gate_rounds(step.queue .. ':' .. gate)
  local round = math.max(positions.score(line, 0) or 0, tonumber(redis.call('HGET', rounds, step.tenant or '')) or 0)
    + 1
  redis.call('HSET', rounds, step.tenant or '', round)
  redis.call('ZADD', line, round, steps.ref(step))
  redis.call('HINCRBY', keys.held_back(), 'limited:' .. step.queue, 1)
  redis.call('SADD', keys.gate_queues(gate), step.queue)
  look_at(step.queue, gate, time, quietly)
end

---@param step { run: string, id: string, queue: string, gate: string?, tenant: string?, limit: string? }
function lines.leave(step)
  local line, rounds = lines.key(step.queue, step.gate), keys.gate_rounds(step.queue .. ':' .. step.gate)
  local round = redis.call('ZSCORE', line, steps.ref(step))
  if round then
    redis.call('ZREM', line, steps.ref(step))
    redis.call('HINCRBY', keys.held_back(), 'limited:' .. step.queue, -1)
    if redis.call('HGET', rounds, step.tenant or '') == round then redis.call('HDEL', rounds, step.tenant or '') end
  end
  if redis.call('EXISTS', line) == 0 then
    redis.call('UNLINK', rounds)
    redis.call('ZREM', keys.gates(step.queue), step.gate)
    redis.call('SREM', keys.gate_queues(step.gate), step.queue)
  end
  step.gate, step.limit = nil, nil
end

---@param step Step
function lines.release_slots(step)
  if call.partitions > 1 then
    for _, loan in ipairs(step.slots) do
      outbox.send(outbox.FIRST, 'repay', loan)
    end
    step.slots, step.asked, step.tries, step.unconfirmed = {}, nil, nil, nil
  end
  for _, gate in ipairs(step.slots) do
    redis.call('SREM', keys.slots(gate), steps.ref(step))
    for _, queue in ipairs(redis.call('SMEMBERS', keys.gate_queues(gate))) do
      look_at(queue, gate, clock.timers)
    end
  end
  step.slots, step.model_key, step.cooling = nil, nil, nil
end

return lines
