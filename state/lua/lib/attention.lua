-- The places where a step waits for a person, and the way there for one that may have taken effect.
--include notices

local function tell_of(step, run, event)
  -- Whatever broke the step must not keep it from being set aside.
  pcall(notify, run, {event = event, step = step, subject = get_payload(step, 'input'),
    reason = get_payload(step, 'error'), id = step_ref(step) .. ':' .. step.attempt})
end

local function call_for_attention(step, run)
  tell_of(step, run, step.place)
  announce(key.changed .. run.id)
  if run.root then
    -- Clients wait on the top run of a tree.
    step.root = run.root
    redis.call('SADD', key.attention .. run.root, step_ref(step))
    announce(key.changed .. run.root)
  end
end

-- Parked steps are listed by time, and in groups of one cause and handler.
local function list_parked(step)
  step.group = (step.cause or 'error') .. ' ' .. step.handler
  redis.call('ZADD', key.parked, step.since, step_ref(step))
  redis.call('ZADD', key.parked_group .. step.group, step.since, step_ref(step))
  redis.call('SADD', key.parked_groups, step.group)
  push(step, PARKED)
end

local function park(step, run, cause)
  move(step, 'parked')
  step.cause = cause
  call_for_attention(step, run)
  list_parked(step)
  -- The journal itself may be what is broken.
  pcall(record, run, {type = 'parked', step = step.id, attempt = step.attempt, cause = cause})
end

local function hold(step, run)
  step.mode, step.lane = nil, nil
  set_aside(step, 'uncertain')
  redis.call('ZADD', key.uncertain, now, step_ref(step))
  call_for_attention(step, run)
end

-- No reconciler can say what happened. Hold the step, or queue it to be reported to the model.
local function give_up(step, run)
  if step.on_uncertain ~= 'report' then return hold(step, run) end
  step.mode = 'report'
  tell_of(step, run, 'uncertain')
  enqueue(step)
end

-- Nobody knows whether the attempt took effect. `zombie` says that its process may be alive: it has that
-- process, and the attempt's deadline.
local function doubt(step, run, zombie)
  record(run, {type = 'uncertain', step = step.id, attempt = step.attempt})
  step.doubted, step.suspected, step.lane, step.checks = step.fence, step.lane, nil, nil
  if not step.reconcile then return give_up(step, run) end
  step.mode, step.process = 'reconcile', zombie and zombie.process or nil
  step.dead_at = timer_now + math.max(zombie and zombie.deadline - now or 0, 0)
  enqueue(step)
end

-- The call is known to have had no effect, so it may start again.
local function clear_doubt(step)
  step.mode, step.cut, step.lane, step.suspected = nil, nil, step.suspected, nil
  set_payload(step, 'check', nil)
end
