-- The places where a step waits for an operator, and the way there for one that may have taken effect.
local channels = require('lib.core.channels')
local clock = require('lib.core.clock')
local jobs = require('lib.steps.jobs')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local notices = require('lib.runs.notices')
local places = require('lib.steps.places')
local remains = require('lib.steps.remains')
local steps = require('lib.steps.steps')

local attention = {}

---@param step Step
---@param run Run
local function notify(step, run, event)
  local about = { event = event, step = step, id = steps.ref(step) .. ':' .. step.attempt }
  about.subject, about.reason = steps.payload(step, 'input'), steps.payload(step, 'error')
  -- Whatever broke the step must not keep it from being set aside.
  pcall(notices.send, run, about)
end

---@param step Step
---@param run Run
local function call_for_attention(step, run)
  notify(step, run, step.place)
  channels.announce(keys.changed(run.id))
  if not run.root then return end
  -- Clients wait on the top run of a tree.
  step.root = run.root
  redis.call('SADD', keys.attention(run.root), steps.ref(step))
  channels.announce(keys.changed(run.root))
end

-- Parked steps are listed by time, and in groups of one cause and handler.
---@param step Step
function attention.list_parked(step)
  step.group = (step.cause or 'error') .. ' ' .. step.handler
  redis.call('ZADD', keys.parked(), step.since, steps.ref(step))
  redis.call('ZADD', keys.parked_group(step.group), step.since, steps.ref(step))
  redis.call('SADD', keys.parked_groups(), step.group)
  places.push(step, jobs.PARKED)
end

---@param step Step
---@param run Run
function attention.park(step, run, cause)
  places.move(step, 'parked')
  step.cause = cause
  call_for_attention(step, run)
  attention.list_parked(step)
  -- The journal itself may be what is broken.
  pcall(journal.record, run, { type = 'parked', step = step.id, attempt = step.attempt, cause = cause })
end

-- The step, unless it has left the dead-letter queue since an operator chose it. One can park twice at an attempt.
---@param run Run
---@param chosen Chosen
function attention.still_parked(run, chosen)
  local step = steps.load(run.id, chosen.step)
  return step and step.place == 'parked' and step.attempt == chosen.attempt and step.since == chosen.since and step
end

-- Hold an uncertain step for an operator's decision.
---@param step Step
---@param run Run
function attention.hold(step, run)
  step.mode, step.lane = nil, nil
  places.set_aside(step, 'uncertain')
  redis.call('ZADD', keys.uncertain(), clock.now, steps.ref(step))
  call_for_attention(step, run)
end

-- No reconciler can say what happened. Hold the step, or queue it to be reported to the model.
---@param step Step
---@param run Run
function attention.give_up(step, run)
  if step.on_uncertain ~= 'report' then return attention.hold(step, run) end
  step.mode = 'report'
  notify(step, run, 'uncertain')
  places.enqueue(step)
end

-- Nobody knows whether the attempt took effect.
---@param step Step
---@param run Run
---@param zombie Zombie|Ending|nil
function attention.mark_uncertain(step, run, zombie)
  journal.record(run, { type = 'uncertain', step = step.id, attempt = step.attempt })
  step.doubted, step.suspected, step.lane, step.checks = step.fence, step.lane, nil, nil
  if not step.reconcile then return attention.give_up(step, run) end
  local kind, holder = remains.of_doubted(step)
  if kind and kind ~= 'stray' and zombie and zombie.ended then
    kind, step.spawned = nil, nil
  elseif not kind and zombie and zombie.hung then
    remains.set(step, 'thread', step.fence, zombie.hung)
  end
  step.mode = 'reconcile'
  step.process = zombie and zombie.process or kind and redis.call('HGET', holder, 'process') or nil
  step.dead_at = clock.timers + math.max(zombie and zombie.deadline - clock.now or 0, 0)
  places.enqueue(step)
end

-- The call is known to have had no effect, so it may start again.
---@param step Step
function attention.clear_uncertainty(step)
  step.mode, step.cut, step.spawned, step.lane, step.suspected = nil, nil, nil, step.suspected, nil
  steps.set_payload(step, 'check', nil)
end

-- An interrupted attempt counted as safe, but the code deployed now may say otherwise.
---@param step Step
---@param run Run
function attention.refuse_replay(step, run, replay)
  if not step.cut or step.mode or replay ~= 'never' then return false end
  step.cause, step.detail = 'policy', nil
  attention.mark_uncertain(step, run)
  return true
end

return attention
