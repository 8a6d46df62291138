-- How a run ends. One that is failing or cancelled has `stop` set, and starts nothing but reconcilers and undoing.
--include nested
--include effects
--include undo
--include children
--include usage
local wind_down

local function end_run(run, status)
  local turn = run.turn
  run.status, run.ended, run.turn, run.stop, run.compensate, run.steered = status, now, nil, nil, nil, nil
  local recorded, entry = pcall(record, run, {type = 'ended', status = status})
  run.last = recorded and entry or nil
  save_run(run)
  redis.call('HINCRBY', key.meta, 'ended:' .. status, '1')
  if status ~= 'done' then redis.call('ZADD', key.runs_by .. 'status:' .. status, run.accepted, run.id) end
  redis.call('ZREM', key.active, run.id)
  if run.deadline then redis.call('ZREM', key.deadlines, run.id) end
  announce(key.changed .. run.id)
  local parent = run.parent and load_run(run.parent)
  if parent then child_ended(run, parent) end
  if setting(key.subscriptions, run.handler) then
    local result = status == 'done' and select(2, read_entry(run.session, run.result)) or nil
    for _, event in ipairs({'ended', not run.parent and 'finished' or nil}) do
      pcall(notify, run, {event = event, subject = result, reason = redis.call('HGET', key.run .. run.id, 'error')})
    end
  end
  if run.batch then
    redis.call('HINCRBY', key.batch_counts .. run.batch, status, 1)
    redis.call('RPUSH', key.batch_ended .. run.batch, run.id)
    announce(key.changed .. run.batch)
  end
  redis.call('DEL', key.undo .. run.id, key.signals .. run.id, key.listeners .. run.id,
    key.signals .. (turn == 'active' and run.session or run.id))
  if turn == 'active' then
    pass_session_on(run.session)
  elseif turn == 'inbox' then
    redis.call('LREM', key.inbox .. run.session, 1, run.id)
  end
  if parent and redis.call('EXISTS', key.children .. parent.id) == 0 then wind_down(parent) end
end

local function stop_step(step)
  leave(step)
  -- An open question is withdrawn, and a refusal has had its effect. A retry asks anew.
  if step.approval and step.approval.decision ~= 'approved' then step.approval = nil end
  set_aside(step, 'stopped')
  if step.effect then
    settle_effect(step)
    save_step(step)
  end
end

-- Stop the steps that have not started. Returns whether any is at work, and whether any is held for a person.
local function stop_steps(run)
  local busy, held = false, false
  for _, id in ipairs(redis.call('HKEYS', key.steps .. run.id)) do
    local step = load_step(run.id, id)
    -- A nested step's reconciler is reached only through its parent's tool, which will not run again.
    if step.mode == 'reconcile' and step.place ~= 'running' and (step.parent or step.place == 'parked') then
      hold(step, run)
    end
    if step.place == 'uncertain' then
      held = true
    elseif step.place == 'running' or step.mode == 'reconcile' or step.undoes then
      busy = true
    elseif step.place ~= 'stopped' then
      stop_step(step)
    end
  end
  return busy, held
end

-- Call after any change to a run's steps. A stopping run ends once nothing of it may still be having an effect.
function wind_down(run)
  if not run.stop then return end
  local busy, held = stop_steps(run)
  if busy then return end
  if held or redis.call('EXISTS', key.children .. run.id) == 1 then
    -- A cancelled run does not keep its session waiting for a person.
    if run.stop == 'cancelled' and run.turn == 'active'
      and (held or redis.call('EXISTS', key.attention .. run.id) == 1) then
      run.turn = nil
      save_run(run)
      pass_session_on(run.session)
    end
    local root = held and run.root and load_run(run.root)
    return root and wind_down(root)
  end
  if run.compensate and start_undo(run) then return end
  if run.stop == 'cancelled' or run.undone then
    for _, step in ipairs(load_steps(run)) do delete_step(step) end
    redis.call('DEL', key.halted .. run.id)
  end
  end_run(run, run.stop)
end

-- Take a running step from its worker, unless that could leave an effect unrecorded.
local function revoke(step, run)
  if step.place ~= 'running' or step.parent or step.replay == 'never' or step.mode == 'reconcile'
    or step.undoes or step.undo or step.effect then return end
  for _, nested in ipairs(nested_steps(step, run)) do
    if nested.place == 'running' and (nested.replay == 'never' or nested.mode) then return end
  end
  cut_nested(step, run, 'cancelled')
  record_cut(step, run, 'cancelled')
  redis.call('SADD', key.revoked .. step.holder, step_ref(step) .. '@' .. step.fence)
  redis.call('EXPIRE', key.revoked .. step.holder, 60)
  announce(key.halt .. step.holder)
  stop_step(step)
end

-- Stop a run and its descendants. `why` has status, and optional compensate, interrupt, and reason (a
-- payload) or cause with detail.
local function stop_run(run, why)
  if run.status then return end
  if not run.stop then
    run.stop, run.cause, run.detail = why.status, why.cause, why.detail
    if why.reason then redis.call('HSET', key.run .. run.id, 'error', why.reason) end
  end
  run.compensate = run.compensate or why.compensate or nil
  save_run(run)
  if why.status == 'cancelled' or why.interrupt then
    for _, step in ipairs(load_steps(run)) do revoke(step, run) end
  end
  for _, id in ipairs(redis.call('SMEMBERS', key.children .. run.id)) do
    local child = load_run(id)
    local inherited = {status = why.status, compensate = why.compensate, interrupt = why.interrupt, cause = 'parent'}
    if child then stop_run(child, inherited) end
  end
  wind_down(run)
end

local function fail_run(run, reason)
  stop_run(run, {status = 'failed', reason = reason, compensate = true})
end

-- Whether the run's deadline or budget keeps this step from starting. `enforce_limits` then stops the run.
local function past_limits(run, step)
  if run.stop then return false end
  return (run.deadline and run.deadline <= timer_now) or overspent(run, not step or step.attempt == 0) ~= nil
end

local function enforce_limits(run)
  local spender, what = overspent(run, true)
  if spender and not (run.deadline and run.deadline <= timer_now) then
    local why = {status = 'failed', cause = 'budget', detail = what, compensate = true, interrupt = true}
    stop_run(spender, why)
    return stop_run(run, why)
  end
  local why = {status = 'cancelled', cause = 'deadline'}
  if run.root then stop_run(load_run(run.root), why) end
  stop_run(run, why)
end
