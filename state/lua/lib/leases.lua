-- Admission and the start of an attempt. A holder is one process, and its lease covers all its steps.
--include runs
--include serving
--include documents
--include steering
--include gates
local LONGEST_UNKNOWN_DELAY, PAUSED_DELAY, NEWER_DELAY = 10000, 5000, 2000

-- Wait out a rolling deploy. The step parks only when no live worker has known its name for a while.
local function refuse_unknown(step, run, holder)
  if serving_holders(step.queue, step.handler) > 0 then
    step.unknown_since, step.cause = nil, 'elsewhere'
    return delay(step, timer_now + 100)
  end
  step.unknown_since, step.cause = step.unknown_since or timer_now, 'unknown'
  local waited = timer_now - step.unknown_since
  local left = tonumber(redis.call('HGET', key.holder .. holder, 'unknown_grace')) - waited
  if left <= 0 then return park(step, run, 'unknown') end
  delay(step, timer_now + math.min(250 + math.floor(waited / 8), LONGEST_UNKNOWN_DELAY, left))
end

local policies = {}
local function policy_of(step, holder)
  local policy = setting(key.holder .. holder, 'can:' .. step.handler)
  if policy and not policies[policy] then policies[policy] = cjson.decode(policy) end
  return policy and policies[policy]
end

-- An attempt that was cut counted as safe, but the code deployed now may say otherwise.
local function refuse_replay(step, run, replay)
  if not step.cut or step.mode or replay ~= 'never' then return false end
  step.cause, step.detail = 'policy', nil
  doubt(step, run)
  return true
end

-- Every claim passes here before any intent. Returns the step's policy, or puts the step where it waits.
local function admit(step, run, holder, has_waited)
  local archived, newer = residence(step.session)
  if newer then
    step.needs = newer
    return delay(step, timer_now + NEWER_DELAY)
  end
  if run.stop and step.mode ~= 'reconcile' and not step.undoes then return stop_step(step) end
  if archived then return wait_for_archive(step, step.session) end
  if not run.turn then
    -- A delayed input takes its place in line when it falls due, so that it holds nothing up until then.
    local joined = join_session(run, {step})
    save_run(run)
    if not joined then return end
  end
  if reroute(step) then return end
  if is_paused(step.queue) then
    -- A stock worker knows of no pause, and would pop a queued job again at once.
    if args.job then return delay(step, timer_now + PAUSED_DELAY) end
    return enqueue(step)
  end
  local policy = policy_of(step, holder)
  if not policy then return refuse_unknown(step, run, holder) end
  step.on_uncertain, step.reconcile, step.undo = policy.on_uncertain, policy.reconcile, policy.undo
  if step.mode == 'screen' then step.mode = nil end
  if refuse_replay(step, run, policy.replay) then return end

  if policy.budget and not run.budget then
    run.budget, run.budgeted, run.agents_budget = policy.budget, true, true
    save_run(run)
  end
  for _, document in ipairs(policy.writes or {}) do
    if writer_of(step.session, document) then
      redis.call('RPUSH', key.doc_waiters .. run.id, step.id)
      delay(step, nil, 'document')
      return
    end
  end

  if not pass_gates(step, policy, holder, has_waited) then return end

  local approval = step.approval
  if approval and not approval.decision then
    approval.decision = 'expired'
    record(run, {type = 'decided', step = step.id, attempt = step.attempt, request = step.requests,
      decision = 'expired', hash = approval.digest})
  end
  -- Before every attempt, so that no verdict of older code can let a call through.
  if not step.mode and (policy.screen or approval) then step.mode = 'screen' end
  return policy
end

-- {record, context, input, documents, the session's checkpoint and model; perhaps error, output and given}
local function lease_reply(step, state, policy)
  local input = step.rewritten and step.mode == 'screen' and ':original' or ':input'
  local payloads = redis.call('HMGET', key.run .. step.run, 'context', step.id .. input)
  local reply = {state, whole(step.session, payloads[1]), whole(step.session, payloads[2]),
    policy.reads and redis.call('HGETALL', key.docs .. step.session) or {},
    policy.converses and redis.call('HMGET', key.about .. step.session, 'checkpoint', 'model') or {}}
  if step.mode or step.undoes or step.notice then
    for i, name in ipairs({'error', 'output', 'given'}) do reply[5 + i] = whole(step.session, get_payload(step, name)) end
  end
  return reply
end

-- Store the intent, which has replay and worker. The call's token becomes the attempt's fence. Screening,
-- reconciling, reporting and going on after a wait all belong to the attempt that the step is at.
local function begin_attempt(step, run, intent, data)
  local counted = not step.mode and not step.resumed
  intent.type, intent.step, intent.handler, intent.mode = 'intent', step.id, step.handler, step.mode
  intent.attempt = step.attempt + (counted and 1 or 0)
  if step.mode then intent.replay = 'safe' else intent.resumed = step.resumed end
  step.intent = record(run, intent, data)
  if counted and intent.attempt == 1 and run.budgeted then count_step(run) end
  if counted and intent.attempt > 1 then set_payload(step, 'output', nil) end
  if not step.mode then step.resumed, step.doubted = nil, nil end
  if step.mode == 'reconcile' then step.checked_at = timer_now end
  step.place, step.since, step.due, step.missing, step.unknown_since = 'running', now, nil, nil, nil
  step.attempt, step.replay, step.fence = intent.attempt, intent.replay, args.token
end

-- Begin an attempt, and give its lease to the holder. `token` is journaled if no other entry will have it.
local function start(step, run, holder, policy, token)
  local queued_since = step.job and step.since
  step.harness = policy.harness
  begin_attempt(step, run, {replay = policy.replay, worker = holder, token = token, harness = step.harness},
    step.rewritten and not step.mode and get_payload(step, 'input'))
  if run.steered and step.handler == run.handler and not step.harness then absorb_steering(run) end
  step.writes = policy.writes
  for _, document in ipairs(step.writes or {}) do redis.call('HSET', key.writers .. step.session, document, step_ref(step)) end
  if step.job then
    redis.call('HSET', key.job .. step.job, 'status', 'started', 'started_at', iso_now())
  else
    new_job(step, rq_queue(step.queue), 'started')
  end
  step.holder, step.stock, step.waited = holder, args.job and true, queued_since and now - queued_since
  redis.call('ZADD', key.held .. holder, now + policy.timeout, step_ref(step))
  -- Scored +inf, so that RQ's own clean-up leaves it alone.
  redis.call('ZADD', key.started .. step.origin, '+inf', step.job .. ':' .. step.attempt)
  return lease_reply(step, save_step(step), policy)
end

-- For a call that was sent twice: the leases that it took the first time, and that still stand.
local function leases_taken(holder)
  local leases = {}
  for _, ref in ipairs(redis.call('ZRANGE', key.held .. holder, 0, -1)) do
    local step = load_step(split_ref(ref))
    if step and step.fence == args.token then
      leases[#leases + 1] = lease_reply(step, cjson.encode(step), policy_of(step, holder))
    end
  end
  return leases
end

