-- Admission, and the start of an attempt.
local attention = require('lib.steps.attention')
local backlog = require('lib.core.backlog')
local budget = require('lib.core.budget')
local clock = require('lib.core.clock')
local documents = require('lib.sessions.documents')
local gates = require('lib.steps.gates')
local handoffs = require('lib.sessions.handoffs')
local holders = require('lib.steps.holders')
local indexes = require('lib.core.indexes')
local jobs = require('lib.steps.jobs')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local loans = require('lib.partitions.loans')
local meta = require('lib.core.meta')
local pausing = require('lib.runs.pausing')
local places = require('lib.steps.places')
local replies = require('declared.replies')
local residence = require('lib.sessions.residence')
local restoring = require('lib.sessions.restoring')
local runs = require('lib.runs.runs')
local steering = require('lib.runs.steering')
local steps = require('lib.steps.steps')
local stopping = require('lib.runs.stopping')
local turns = require('lib.runs.turns')
local usage = require('lib.runs.usage')
local values = require('lib.sessions.values')
local waiters = require('lib.steps.waiters')

local leases = {}

local LONGEST_UNKNOWN_DELAY, PAUSED_DELAY, NEWER_DELAY, SHORT_DELAY = 10000, 5000, 2000, 100

-- Wait out a rolling deploy. The step parks only when no live worker has known its name for a while.
---@param step Step
---@param run Run
local function refuse_unknown(step, run, holder)
  if holders.serving(step.queue, step.handler) > 0 then
    step.unknown_since, step.awaits, step.cause = nil, nil, 'elsewhere'
    return places.delay(step, clock.timers + SHORT_DELAY)
  end
  local server = holders.awaited_server(step)
  -- The time spent waiting for a server is no part of the grace.
  if step.awaits and not server then step.unknown_since = nil end
  step.unknown_since, step.awaits = step.unknown_since or clock.timers, server
  local waited = clock.timers - step.unknown_since
  local delay = math.min(250 + math.floor(waited / 8), LONGEST_UNKNOWN_DELAY)
  if server then return places.delay(step, clock.timers + delay) end
  step.cause = 'unknown'
  local left = tonumber(redis.call('HGET', keys.holder(holder), 'unknown_grace')) - waited
  if left <= 0 then return attention.park(step, run, 'unknown') end
  places.delay(step, clock.timers + math.min(delay, left))
end

-- Returns whether the step's run and its queue let it go on. If not, the step is now where it waits.
---@param step Step
---@param run Run
local function has_turn(step, run)
  local archived, newer
  if meta.archive or meta.newest then
    archived, newer = residence.of(step.session)
  end
  if newer then
    step.needs = newer
    places.delay(step, clock.timers + NEWER_DELAY)
  elseif run.stop and step.mode ~= 'reconcile' and not step.undoes then
    stopping.stop_step(step)
  elseif archived then
    restoring.wait_for(step, step.session)
  elseif meta.backlog and step.inner and backlog.has(run, 'interrupt_nested', step.id) then
    places.delay(step, clock.timers + SHORT_DELAY)
  elseif meta.pauses and pausing.hold(step, run) then
    return false
  elseif not run.turn and not turns.join_when_due(step, run) or places.reroute(step) then
    return false
  elseif not meta.is_paused(step.queue) then
    return true
  elseif step.stock then
    -- A stock worker knows of no pause, and would pop a queued job again at once.
    places.delay(step, clock.timers + PAUSED_DELAY)
  else
    places.enqueue(step)
  end
  return false
end

---@param step Step
---@param policy Policy
local function has_model_gates(step, policy)
  return step.model or step.model_key or step.cooling or meta.cooling_until or policy.model and policy.model.limits
end

-- Before an agent's run begins. Returns whether its step has gone to wait for more prompts, or to another agent.
---@param step Step
---@param run Run
---@param policy Policy
local function is_put_off(step, run, policy)
  local due = run.debounce and steering.gather(run)
  if due then return places.delay(step, due) or true end
  return policy.team and step.handler == run.handler and handoffs.reroute(step, run, policy.team)
end

-- Every claim passes here before any intent. Returns the step's policy, or puts the step where it waits.
---@param step Step
---@param run Run
---@return Policy?
function leases.admit(step, run, holder, has_waited)
  if not has_turn(step, run) then return end
  local policy = holders.policy(step, holder)
  if not policy then
    refuse_unknown(step, run, holder)
    return
  end
  step.on_uncertain, step.reconcile, step.undo = policy.on_uncertain, policy.reconcile, policy.undo
  if step.mode == 'screen' then step.mode = nil end
  if step.cut and attention.refuse_replay(step, run, policy.replay) then return end

  -- After a handoff it is still the run of the agent that was addressed.
  local addressed = policy.converses and step.handler ~= run.handler and (holders.policy(run, holder) or {}) or policy
  if addressed.budget and not run.budget then
    run.budget, run.budgeted, run.agents_budget = addressed.budget, true, true
    runs.save(run)
  end
  if policy.converses and step.id == '1' and step.attempt == 0 and is_put_off(step, run, policy) then return end
  for _, document in ipairs(policy.writes or {}) do
    if documents.writer(step.session, document) then
      places.move(step, 'waiting')
      step.wait = 'document'
      waiters.join_document(step, document)
      steps.save(step)
      return
    end
  end
  local has_gates = not step.slots
    and (policy.limits or policy.tenants or policy.converses and has_model_gates(step, policy))
  if has_gates and not gates.admit(step, policy, holder, has_waited) then return end

  local approval = step.approval
  if approval and not approval.decision then
    approval.decision = 'expired'
    local event = { type = 'decided', step = step.id, attempt = step.attempt, request = step.requests }
    event.decision, event.hash = 'expired', approval.digest
    journal.record(run, event)
  end
  -- Before every attempt, so that no verdict of older code can let a call through.
  if not step.mode and (policy.screen or approval) then step.mode = 'screen' end
  return policy
end

-- What a worker needs to run the step. `folded` is the last entry of the session that the worker has read.
---@param step Step
---@param policy Policy?
function leases.describe(step, json, policy, folded)
  local session, field = step.session, step.id .. (step.rewritten and step.mode == 'screen' and ':original' or ':input')
  local context, input = unpack(redis.call('HMGET', keys.run(step.run), 'context', field))
  ---@type GrantedFields
  local lease = { record = json, context = values.whole(session, context), input = values.whole(session, input) }
  if step.keeps then lease.kept = values.whole(session, redis.call('HGET', keys.run(step.run), 'rerun:given')) end
  if step.inner then lease.memos = redis.call('HLEN', keys.inner(steps.ref(step))) end
  if policy and policy.reads then
    lease.documents = redis.call('HGETALL', keys.docs(session))
    for _, part in ipairs(lease.documents) do
      budget.spend_on(part)
    end
  end
  if policy and policy.converses then
    local handed
    lease.checkpoint, lease.model, handed =
      unpack(redis.call('HMGET', keys.about(session), 'checkpoint', 'model', 'handed'))
    if handed then lease.handed = handoffs.of_run(runs.peek(step.run), handed) end
    -- A model request needs the journal's tail, and would otherwise spend a round trip on it.
    if folded then
      local tail, more = journal.page(session, folded, nil, 50, false, true)
      lease.tail = not more and tail or nil
    end
  end
  if step.mode or step.undoes or step.notice then
    local function evidence(name) return values.whole(session, steps.payload(step, name)) end
    lease.error, lease.output, lease.given = evidence('error'), evidence('output'), evidence('given')
  end
  return replies.Granted(lease)
end

-- Store the intent, which has replay and worker. Prechecking, reconciling, reporting and going on after a wait all
-- belong to the attempt that the step is at.
---@param step Step
---@param run Run
---@param intent Event
function leases.begin_attempt(step, run, fence, intent, data)
  local counted = not step.mode and not step.resumed
  intent.step, intent.handler, intent.mode, intent.attempt =
    step.id, step.handler, step.mode, step.attempt + (counted and 1 or 0)
  if step.mode then
    intent.replay = 'safe'
  else
    intent.resumed = step.resumed
  end
  step.intent = journal.record(run, intent, data)
  if counted and intent.attempt == 1 and run.budgeted then usage.count_step(run) end
  if counted and intent.attempt > 1 then steps.set_payload(step, 'output', nil) end
  if not step.mode and (step.resumed or step.doubted) then
    step.resumed, step.doubted = nil, nil
  end
  if step.mode == 'reconcile' then step.checked_at = clock.timers end
  if step.due or step.missing or step.unknown_since then
    step.due, step.missing, step.unknown_since, step.awaits = nil, nil, nil, nil
  end
  if step.unseen then
    step.unseen, step.unseen_since = nil, nil
  end
  step.place, step.since = 'running', clock.now
  step.attempt, step.replay, step.fence = intent.attempt, intent.replay, fence
end

---@param step Step
---@param policy Policy
local function take_documents(step, policy)
  local unused = step.next_writer
  for _, document in ipairs(policy.writes or {}) do
    redis.call('HSET', keys.writers(step.session), document, steps.ref(step))
    if document == unused then unused = nil end
  end
  if unused then places.offer_document(step, unused) end
  step.writes, step.next_writer = policy.writes, nil
end

-- Begin an attempt under the holder's lease, with the request's token as its fence. Returns the step's record.
-- `journal_token` is for a request that leaves no other entry to be recognised by.
---@param step Step
---@param run Run
---@param policy Policy
---@param taker { holder: string, token: string }
function leases.start(step, run, policy, taker, journal_token)
  local queued_since, holder = step.job and step.since, taker.holder
  local intent = { type = 'intent', replay = policy.replay, worker = holder, harness = policy.harness }
  intent.token, step.harness, step.delegates = journal_token and taker.token, policy.harness, policy.delegates
  leases.begin_attempt(
    step,
    run,
    taker.token,
    intent,
    step.rewritten and not step.mode and steps.payload(step, 'input')
  )
  -- A harness takes no prompt once it has begun.
  local takes_prompts = not step.harness or run.debounce and step.attempt == 1 and not intent.resumed
  if run.steered and takes_prompts and (step.handler == run.handler or policy.converses) then steering.absorb(run) end
  if step.unconfirmed then loans.confirm(step) end
  if policy.writes or step.next_writer then take_documents(step, policy) end
  if step.job then
    redis.call('HSET', keys.job(step.job), 'status', 'started', 'started_at', clock.iso())
  else
    jobs.create(step, jobs.origin(step.queue), 'started')
  end
  step.holder, step.waited = holder, queued_since and clock.now - queued_since
  indexes.add(keys.held(holder), clock.now + policy.timeout, steps.ref(step))
  -- Scored +inf, so that RQ's own clean-up leaves it alone.
  indexes.add(keys.started(step.origin), '+inf', step.job .. ':' .. step.attempt)
  return steps.save(step)
end

-- For a call that was sent twice: the leases that it took the first time, and that still stand.
---@param taker { holder: string, token: string }
function leases.taken(taker)
  local found = {}
  indexes.flush()
  for _, ref in ipairs(redis.call('ZRANGE', keys.held(taker.holder), 0, -1)) do
    local run_id, step_id = steps.split(ref)
    local json = redis.call('HGET', keys.steps(run_id), step_id)
    local step = json and string.find(json, taker.token, 1, true) and journal.decode(json)
    if step and step.fence == taker.token then
      found[#found + 1] = leases.describe(step, json, holders.policy(step, taker.holder))
    end
    budget.spend(0.3)
  end
  return found
end

return leases
