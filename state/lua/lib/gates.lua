-- Limits, across all workers. A limit has id, what (in words), and any of concurrency, rate with per, and per_tenant.
-- A step passes all of its limits at once or none, and `step.slots` shows that it has.
--include places
--include cooling
-- A free slot is announced. This only notices a limit that a deploy has raised.
local RECHECK = 5000

local function add_gates(gates, limits, step)
  for _, limit in ipairs(limits or {}) do
    if step.tenant or not limit.per_tenant then
      gates[#gates + 1] = {id = limit.per_tenant and limit.id .. ':' .. step.tenant or limit.id, limit = limit}
    end
  end
end

-- `model` has key (of the model with its credential), and optional limits.
local function add_model_gates(gates, model, step)
  if any_cooling() then gates[#gates + 1] = {id = model.key, limit = {cooling = true, what = "the pause that follows its model's 429"}} end
  add_gates(gates, model.limits, step)
end

-- The gates that a step must pass, and the key of the model that they were chosen for. Where only the worker can
-- tell the model, it passes that one's gates itself.
local function gates_of(step, policy, holder)
  local gates, model = {}, step.model or policy.model
  if step.mode == 'reconcile' or step.mode == 'report' then return gates end
  if model and (model.limits or any_cooling()) and (step.model
    or (step.failures or 0) < model.attempts and redis.call('HEXISTS', key.about .. step.session, 'model') == 0) then
    add_model_gates(gates, model, step)
  else
    model = nil
  end
  add_gates(gates, policy.limits, step)
  if policy.tenants and step.tenant then
    local found = redis.call('HMGET', key.holder .. holder, 'tenant:' .. step.tenant, 'tenant:*')
    add_gates(gates, (found[1] or found[2]) and cjson.decode(found[1] or found[2]), step)
  end
  return gates, model and model.key
end

-- When to look again, or nothing if the gate is open.
local function closed_until(gate)
  local limit = gate.limit
  if limit.cooling then return cooling_until(gate.id) end
  local oldest = limit.rate and tonumber(redis.call('LINDEX', key.starts .. gate.id, -limit.rate))
  if oldest and oldest + limit.per >= timer_now then return oldest + limit.per + 1 end
  if limit.concurrency and redis.call('SCARD', key.slots .. gate.id) >= limit.concurrency then
    return timer_now + RECHECK
  end
end

-- The first gate that holds the step back, and when to look again. A newcomer does not pass those who wait.
local function barred_by(gates, has_waited)
  for _, gate in ipairs(gates) do
    local look_at = closed_until(gate)
      or not has_waited and redis.call('EXISTS', key.gate_queues .. gate.id) == 1 and timer_now
    if look_at then return gate, look_at end
  end
end

local function pass(step, gates)
  step.slots = step.slots or {}
  for _, gate in ipairs(gates) do
    local limit, starts = gate.limit, key.starts .. gate.id
    if limit.cooling then pace(gate.id) end
    if limit.rate then
      redis.call('RPUSH', starts, timer_now)
      redis.call('LTRIM', starts, -limit.rate, -1)
      redis.call('PEXPIRE', starts, limit.per + 1000)
    end
    if limit.concurrency then
      redis.call('SADD', key.slots .. gate.id, step_ref(step))
      table.insert(step.slots, gate.id)
    end
  end
end

-- Returns whether the step may start. If not, it now waits in a gate's line.
local function pass_gates(step, policy, holder, has_waited)
  if step.slots or not (policy.limits or policy.tenants or policy.converses) then return true end
  local gates, model_key = gates_of(step, policy, holder)
  local gate, look_at = barred_by(gates, has_waited)
  if gate then
    move(step, 'waiting')
    join_line(step, gate.id, look_at)
    step.wait, step.limit = 'limit', gate.limit.what
    save_step(step)
    return false
  end
  if #gates > 0 then pass(step, gates) end
  step.model, step.model_key, step.cooling = nil, model_key, policy.converses and any_cooling() or nil
  return true
end

-- For a step that has passed its gates, and changes its place before it starts.
local function keeping_slots(step, change_place)
  local slots, model_key, cooling = step.slots, step.model_key, step.cooling
  step.slots = nil
  change_place(step)
  step.slots, step.model_key, step.cooling = slots, model_key, cooling
end
