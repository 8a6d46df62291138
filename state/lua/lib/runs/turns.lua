-- A run's start, and its turn in its session.
local backlog = require('lib.core.backlog')
local budget = require('lib.core.budget')
local clock = require('lib.core.clock')
local indexes = require('lib.core.indexes')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local places = require('lib.steps.places')
local runs = require('lib.runs.runs')
local signals = require('lib.runs.signals')
local steps = require('lib.steps.steps')

local turns = {}

---@class FirstStep
---@field input? string
---@field context? string
---@field kept? string What a rerun keeps.
---@field step_input? boolean
---@field queue? string
---@field due? number
---@field notice? Notice

-- Make the run its session's active one, or put it in line. Returns whether it is active. The caller saves the run.
---@param run Run
function turns.join(run)
  run.turn = redis.call('SET', keys.session(run.session), run.id, 'NX') and 'active' or 'inbox'
  if run.turn == 'inbox' then redis.call('RPUSH', keys.inbox(run.session), run.id) end
  return run.turn == 'active'
end

-- A delayed input takes its place in line when it falls due, so that it holds nothing up until then.
---@param step Step
---@param run Run
function turns.join_when_due(step, run)
  if not turns.join(run) then places.set_aside(step, 'inbox') end
  runs.save(run)
  return run.turn == 'active'
end

-- Start the steps that waited for the run's turn, or for a retry.
---@param run Run
---@param task Task
---@param start Starter?
function turns.start_steps(run, task, start)
  local cost = 0 -- the usual one step is part of the transition that starts it
  backlog.scan(run, task, steps.pages(run), function(step)
    local resumes = step.place == 'stopped' and not (run.stop or run.status)
    if not (resumes or step.place == 'inbox' and run.turn == 'active') then return end
    budget.spend(cost)
    cost = 6
    if resumes then steps.forgive(step) end
    if run.turn == 'active' then
      (start or places.enqueue)(step, run)
    else
      places.set_aside(step, 'inbox')
    end
  end)
end

-- Queue the calls of a long response, in their order.
---@param run Run
---@param task Task
function turns.queue_calls(run, task)
  for i, id in ipairs(task.steps) do
    if budget.is_spent() then
      task.steps = { unpack(task.steps, i) }
      return backlog.add(run, task)
    end
    local step = steps.load(run.id, id)
    if step and step.place == 'inbox' and run.turn == 'active' then places.enqueue(step) end
    budget.spend(6)
  end
end

-- Give the session to the next run in line.
---@param start Starter?
function turns.pass_on(session, start)
  while true do
    local id = redis.call('LPOP', keys.inbox(session))
    if not id then return redis.call('DEL', keys.session(session)) end
    local run = runs.load(id)
    if run and run.turn == 'inbox' then
      run.turn = 'active'
      runs.save(run)
      redis.call('SET', keys.session(session), id)
      -- Only a run that an operator has retried can have listeners already.
      if run.last_token then signals.resume(run) end
      -- Until its first step has started, a run has no other.
      local first = steps.load(id, '1')
      if first and first.place == 'inbox' and first.attempt == 0 then return (start or places.enqueue)(first, run) end
      return turns.start_steps(run, { kind = 'start_steps' }, start)
    end
  end
end

---@param run Run
function turns.leave_line(run)
  local inbox = keys.inbox(run.session)
  if redis.call('LINDEX', inbox, -1) == run.id then return redis.call('RPOP', inbox) end
  budget.spend((redis.call('LPOS', inbox, run.id) or 0) / 150)
  redis.call('LREM', inbox, 1, run.id)
end

-- Journal a new run, and queue, delay or line up its first step, which it returns.
---@param run Run
---@param first FirstStep
function turns.accept(run, first)
  run.accepted = clock.now
  run.first =
    journal.record(run, { type = 'input', handler = run.handler, due = first.due, parent = run.parent }, first.input)
  runs.list_as_unfinished(run)
  for _, index in ipairs(runs.indexes(run)) do
    indexes.add(index, clock.now_text, run.id)
  end
  local queue = first.queue or meta.setting(keys.routes(), run.handler)
  local step = steps.new(run, '1', run.handler, queue or 'default')
  step.unrouted, step.notice = not queue or nil, first.notice
  step.routed = not first.queue or nil
  if first.kept then step.keeps = redis.call('HSET', keys.run(run.id), 'rerun:given', first.kept) and true end
  if first.due then
    places.delay(step, first.due)
  elseif turns.join(run) then
    places.enqueue(step)
  else
    places.set_aside(step, 'inbox')
  end
  local input = first.step_input and first.input and { '1:input', first.input } or {}
  redis.call('HSET', keys.run(run.id), 'state', cjson.encode(run), 'context', first.context, unpack(input))
  return step
end

return turns
