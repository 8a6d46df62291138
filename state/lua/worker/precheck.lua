#!lua flags=allow-oom
-- A call has been looked at by its tool's `key` and `approval` functions. Give it an earlier call's result, make it
-- wait for one or for an operator, or start it under the same holder, whose code has just judged it.
local attempts = require('lib.steps.attempts')
local attention = require('lib.steps.attention')
local call = require('lib.core.call')
local clock = require('lib.core.clock')
local completion = require('lib.steps.completion')
local effects = require('lib.steps.effects')
local guards = require('lib.runs.guards')
local holders = require('lib.steps.holders')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local leases = require('lib.steps.leases')
local meta = require('lib.core.meta')
local names = require('lib.partitions.names')
local notices = require('lib.runs.notices')
local pausing = require('lib.runs.pausing')
local places = require('lib.steps.places')
local residence = require('lib.sessions.residence')
local restoring = require('lib.sessions.restoring')
local steps = require('lib.steps.steps')
local values = require('lib.sessions.values')
local waiters = require('lib.steps.waiters')
local watchers = require('lib.partitions.watchers')

---@param step Step
---@param run Run
---@param report Report
local function reuse(step, run, report, hash, source, result, excerpt, attachments)
  local marker = { type = 'marker', hash = hash, ok = true, reused = source, token = report.token }
  marker.attachments = attachments
  completion.complete(step, run, marker, result, excerpt, {})
end

local function wait_behind(owner, step, effect)
  step.behind = owner
  waiters.join_effect(step, effect)
  places.delay(step, nil, 'effect')
end

local function park_as_missing(step, run)
  step.detail = 'the result that its business key names is missing'
  attention.park(step, run, 'corrupt')
end

-- The business key is not this partition's to use. The worker has looked at the one that has it.
---@param step Step
---@param run Run
---@param report Report
---@param checked PrecheckFields
local function follow_elsewhere(step, run, report, checked)
  local use = checked.elsewhere or { state = 'moved' }
  if use.state == 'erased' then
    return reuse(step, run, report, checked.erased_hash, 'erased', call.payload(checked.erased))
  elseif use.state == 'done' then
    local marker = cjson.decode(use.marker)
    local result, excerpt = values.keep(run.session, use.result), values.keep(run.session, use.excerpt)
    return reuse(step, run, report, marker.hash, use.by .. ':' .. marker.step, result, excerpt, marker.attachments)
  end
  attempts.note_wait(step, run, report)
  if use.state == 'owned' then
    watchers.watch(checked.effect, use.partition)
    wait_behind(use.by, step, checked.effect)
  elseif use.state == 'missing' then
    park_as_missing(step, run)
  else
    -- Two partitions that want it at once must not take it from each other for ever.
    places.delay(step, clock.timers + 10 + clock.microseconds % 50)
  end
end

-- Returns whether the step now has its business key.
---@param step Step
---@param run Run
---@param report Report
---@param checked PrecheckFields
local function take_effect(step, run, report, checked)
  effects.release(step)
  local effect, name = keys.effect(checked.effect), 'effect:' .. checked.effect
  if call.partitions > 1 and not names.is_in_use(name) then
    if not names.may_use(name, checked.permit) then return follow_elsewhere(step, run, report, checked) end
    names.use(name, checked.permit)
  end
  local owner, session, id, cut_as, erased =
    unpack(redis.call('HMGET', effect, 'owner', 'session', 'entry', 'cut_as', 'erased'))
  if not (owner or erased or id) then
    redis.call('HSET', effect, 'owner', steps.ref(step))
    step.effect, step.acts_as = checked.effect, cut_as or nil
    return true
  end
  if erased and not owner then
    return reuse(step, run, report, checked.erased_hash, 'erased', call.payload(checked.erased))
  end
  local entry = not (owner or residence.of(session)) and journal.entry(session, id)
  if entry then
    local marker = cjson.decode(entry.event)
    local result, excerpt =
      values.copy(session, run.session, entry.data), values.copy(session, run.session, entry.extra)
    return reuse(step, run, report, marker.hash, entry.run .. ':' .. marker.step, result, excerpt, marker.attachments)
  end
  attempts.note_wait(step, run, report)
  if owner then
    wait_behind(owner, step, checked.effect)
  elseif residence.of(session) then
    restoring.wait_for(step, session)
  else
    park_as_missing(step, run)
  end
end

---@param step Step
---@param run Run
---@param report Report
---@param checked PrecheckFields
local function ask(step, run, report, checked)
  step.requests = (step.requests or 0) + 1
  step.approval =
    { digest = checked.digest, asked = clock.now, due = checked.expires_in and clock.timers + checked.expires_in }
  local arguments = values.keep(run.session, checked.arguments)
  local event =
    { type = 'asked', step = step.id, attempt = step.attempt, request = step.requests, hash = checked.digest }
  event.token = report.token
  local problem = values.keep(run.session, checked.problem)
  journal.record(run, event, arguments, problem)
  steps.set_payload(step, 'check', problem)
  steps.set_payload(step, 'given', arguments)
  places.delay(step, step.approval.due, 'approval')
  notices.send(
    run,
    { event = 'approval', step = step, subject = arguments, id = steps.ref(step) .. ':' .. step.requests }
  )
end

-- An approver's edit has been validated, and is the call's input from now on.
---@param step Step
---@param run Run
---@param checked PrecheckFields
local function take_edit(step, run, checked)
  local approval = assert(step.approval)
  steps.set_payload(step, 'original', values.keep(run.session, checked.edited))
  step.rewritten, step.edits = true, (step.edits and step.edits .. ',' or '') .. approval.entry
  approval.decision, approval.entry = 'approved', nil
  -- If the worker found other arguments than the approver meant, this digest matches none, and the call asks again.
  approval.digest = checked.problem and '' or checked.digest or approval.digest
  if not checked.effect then
    effects.release(step)
    step.acts_as = nil
  end
end

---@param args worker.precheck
---@return Settled
return function(args)
  local report, outcome = args.report, args.outcome
  local refusal, step, run = attempts.own(report)
  if refusal then return refusal end
  if outcome.edited then take_edit(step, run, outcome) end
  if outcome.input then
    if not step.rewritten then steps.set_payload(step, 'original', steps.payload(step, 'input')) end
    steps.set_payload(step, 'input', values.keep(run.session, outcome.input))
    step.rewritten = true
  end

  local granted = step.approval and step.approval.decision == 'approved' and step.approval.digest == outcome.digest
  local is_paused = meta.is_paused(step.queue) or meta.pauses and pausing.pauser(run)
  if run.stop or guards.must_stop(run, step) or not report.chain or is_paused then
    attempts.note_wait(step, run, report)
    places.enqueue(step)
  elseif outcome.effect and outcome.effect ~= step.effect and not take_effect(step, run, report, outcome) then
    return attempts.settled(step, run)
  elseif outcome.digest and not granted then
    ask(step, run, report, outcome)
  else
    local policy = assert(holders.policy(step, report.holder))
    places.move_in_turn(step, nil)
    step.mode = nil
    return attempts.settled(step, run, leases.describe(step, leases.start(step, run, policy, report, true), policy))
  end
  return attempts.settled(step, run)
end
