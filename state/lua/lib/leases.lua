-- Admission and the start of an attempt. A holder is one process, and its lease covers all its steps.
--include runs
local LONGEST_UNKNOWN_DELAY = 10000

local function serving_holders(queue, handler)
  local count = 0
  for _, holder in ipairs(redis.call('ZRANGEBYSCORE', key.holders, now, '+inf')) do
    local found = redis.call('HMGET', key.holder .. holder, 'queue:' .. queue, 'can:' .. (handler or ''))
    if found[1] and (found[2] or not handler) then count = count + 1 end
  end
  return count
end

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

-- Every claim passes here before any intent. Returns the step's policy, or puts the step where it waits.
local function admit(step, run, holder)
  if run.stop then return set_aside(step, 'stopped') end
  if not run.turn then
    -- A delayed input takes its place in line when it falls due, so that it holds nothing up until then.
    local joined = join_session(run, {step})
    save_run(run)
    if not joined then return end
  end
  if reroute(step) then return end
  local policy = redis.call('HGET', key.holder .. holder, 'can:' .. step.handler)
  if not policy then return refuse_unknown(step, run, holder) end
  policy = cjson.decode(policy)
  step.on_uncertain = policy.on_uncertain
  if step.cut and not step.mode and policy.replay == 'never' then
    -- The attempt that was cut counted as safe, but the code deployed now says otherwise.
    step.cause, step.detail = 'policy', nil
    return doubt(step, run)
  end
  return policy
end

local function lease_reply(step, state)
  local payloads = redis.call('HMGET', key.run .. step.run, 'context', step.id .. ':input')
  local reply = {state, whole(step.session, payloads[1]), whole(step.session, payloads[2])}
  if step.mode then
    reply[4] = whole(step.session, get_payload(step, 'error'))
    reply[5] = whole(step.session, get_payload(step, 'output'))
  end
  return reply
end

-- Store the intent and take the lease. The call's token becomes the attempt's fence.
local function start(step, run, holder, policy)
  local attempt, replay = step.attempt + 1, step.mode and 'safe' or policy.replay
  step.intent = record(run, {type = 'intent', step = step.id, attempt = attempt, handler = step.handler,
    replay = replay, mode = step.mode, worker = holder})
  if step.job then
    redis.call('HSET', key.job .. step.job, 'status', 'started', 'started_at', iso_now())
  else
    new_job(step, rq_queue(step.queue), 'started')
  end
  if attempt > 1 and not step.mode then set_payload(step, 'output', nil) end
  step.place, step.since, step.due, step.missing, step.unknown_since = 'running', now, nil, nil, nil
  step.attempt, step.replay, step.holder, step.fence = attempt, replay, holder, args.token
  step.stock = args.job and true
  redis.call('ZADD', key.held .. holder, now + policy.timeout, step_ref(step))
  -- Scored +inf, so that RQ's own clean-up leaves it alone.
  redis.call('ZADD', key.started .. step.origin, '+inf', step.job .. ':' .. attempt)
  return lease_reply(step, save_step(step))
end

-- For a call that was sent twice: the leases that it took the first time, and that still stand.
local function leases_taken(holder)
  local leases = {}
  for _, ref in ipairs(redis.call('ZRANGE', key.held .. holder, 0, -1)) do
    local step = load_step(split_ref(ref))
    if step and step.fence == args.token then leases[#leases + 1] = lease_reply(step, cjson.encode(step)) end
  end
  return leases
end

