-- Limits, across all workers. A step passes all of its gates at once or none, and `step.slots` shows that it has.
local call = require('lib.core.call')
local clock = require('lib.core.clock')
local cooling = require('lib.steps.cooling')
local keys = require('declared.keys')
local lines = require('lib.steps.lines')
local loans = require('lib.partitions.loans')
local places = require('lib.steps.places')
local steps = require('lib.steps.steps')

local gates = {}

---@alias Gate { id: string, limit: Limit }

-- A free slot is announced. This only notices a limit that a deploy has raised.
local RECHECK = 5000
local COOLING = { id = '', cooling = true, what = "the pause that follows its model's 429" }

---@param step Step
---@param found Gate[]
---@param limits Limit[]?
local function add(found, limits, step)
  for _, limit in ipairs(limits or {}) do
    if step.tenant or not limit.per_tenant then
      found[#found + 1] = { id = limit.per_tenant and limit.id .. ':' .. step.tenant or limit.id, limit = limit }
    end
  end
end

---@param step Step
---@param model ModelGates
---@return Gate[]
function gates.of_model(model, step)
  local found = { cooling.any() and { id = model.key, limit = COOLING } or nil }
  add(found, model.limits, step)
  return found
end

-- The gates that a step must pass, and the key of the model that they were chosen for. Where only the worker can
-- tell the model, it passes that one's gates itself.
---@param step Step
---@param policy Policy
---@return Gate[], string?
function gates.of(step, policy, holder)
  if step.mode == 'reconcile' or step.mode == 'report' then return {} end
  local model = step.model or policy.model
  if not (model and (model.limits or cooling.any())) then
    model = nil
  elseif not step.model then
    local is_first = (step.failures or 0) < model.attempts
      and redis.call('HEXISTS', keys.about(step.session), 'model') == 0
    model = is_first and model or nil
  end
  local found = model and gates.of_model(model, step) or {}
  add(found, policy.limits, step)
  if policy.tenants and step.tenant then
    local own, usual = unpack(redis.call('HMGET', keys.holder(holder), 'tenant:' .. step.tenant, 'tenant:*'))
    add(found, (own or usual) and cjson.decode(own or usual), step)
  end
  return found, model and model.key
end

-- When to look again, or nothing if the gate is open.
---@param gate Gate
function gates.closed_until(gate)
  local limit = gate.limit
  if limit.cooling then return cooling.ends(gate.id) end
  local room = limit.rate
  -- The starts that are lent may come at any moment.
  if room and call.partitions > 1 then room = room - redis.call('SCARD', keys.slots(gate.id)) end
  if room and room <= 0 then return clock.timers + RECHECK end
  local oldest = room and tonumber(redis.call('LINDEX', keys.starts(gate.id), -room))
  if oldest and oldest + limit.per >= clock.timers then return oldest + limit.per + 1 end
  if limit.concurrency and redis.call('SCARD', keys.slots(gate.id)) >= limit.concurrency then
    return clock.timers + RECHECK
  end
end

-- The first gate that holds a step back, and when to look again. A newcomer does not pass those who wait.
---@param found Gate[]
function gates.first_closed(found, has_waited)
  for _, gate in ipairs(found) do
    local look_at = gates.closed_until(gate)
      or not has_waited and redis.call('EXISTS', keys.gate_queues(gate.id)) == 1 and clock.timers
    if look_at then return gate, look_at end
  end
end

---@param gate Gate
function gates.count_start(gate)
  local starts = keys.starts(gate.id)
  redis.call('RPUSH', starts, clock.timers)
  redis.call('LTRIM', starts, -gate.limit.rate, -1)
  redis.call('PEXPIRE', starts, gate.limit.per + 1000)
end

---@param step Step
---@param found Gate[]
local function pass(step, found)
  step.slots = step.slots or {}
  for _, gate in ipairs(found) do
    local limit = gate.limit
    if limit.cooling then cooling.pace(gate.id) end
    if limit.rate then gates.count_start(gate) end
    if limit.concurrency then
      redis.call('SADD', keys.slots(gate.id), steps.ref(step))
      table.insert(step.slots, gate.id)
    end
  end
end

-- Take a running step through more gates, if they are open. The caller saves it.
---@param step Step
---@param found Gate[]
function gates.try(step, found, has_waited)
  if call.partitions > 1 then return loans.try(step, found, has_waited) end
  if gates.first_closed(found, has_waited) then return false end
  if #found > 0 then pass(step, found) end
  return true
end

-- Returns whether the step may start. If not, it now waits in a gate's line.
---@param step Step
---@param policy Policy
function gates.admit(step, policy, holder, has_waited)
  local found, model_key = gates.of(step, policy, holder)
  if call.partitions > 1 and #found > 0 then
    loans.wait_for(step, found)
    step.model_key, step.cooling = model_key, policy.converses and cooling.any() or nil
    steps.save(step)
    return false
  end
  local gate, look_at = gates.first_closed(found, has_waited)
  if gate then
    places.move_in_turn(step, 'waiting')
    lines.join(step, gate.id, look_at)
    step.wait, step.limit = 'limit', gate.limit.what
    steps.save(step)
    return false
  end
  if #found > 0 then pass(step, found) end
  step.model, step.model_key, step.cooling = nil, model_key, policy.converses and cooling.any() or nil
  return true
end

return gates
