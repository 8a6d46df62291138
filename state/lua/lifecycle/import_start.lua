#!lua flags=allow-oom
-- Put each step of an imported run where it was. One that was running has been interrupted.
local attention = require('lib.steps.attention')
local budget = require('lib.core.budget')
local clock = require('lib.core.clock')
local keys = require('declared.keys')
local places = require('lib.steps.places')
local questions = require('lib.steps.questions')
local recovery = require('lib.steps.recovery')
local runs = require('lib.runs.runs')
local scans = require('lib.core.scans')
local steps = require('lib.steps.steps')

local FEW_STEPS = 20

---@param step Step
---@param run Run
local function put_back(step, run)
  local place, due, wait, deadline = step.place, step.due, step.wait, step.deadline
  -- These named things of the other server.
  step.place, step.job, step.origin, step.holder, step.stock, step.streams, step.writes =
    nil, nil, nil, nil, nil, nil, nil
  step.wait, step.slots, step.gate, step.group, step.process, step.deadline = nil, nil, nil, nil, nil, nil
  step.next_writer, step.next_owner, step.awaited_effect, step.awaited_document = nil, nil, nil, nil
  step.asked, step.tries, step.unconfirmed = nil, nil, nil
  budget.spend(8)
  if place == 'running' then
    recovery.interrupt(step, run, 'imported', nil, { deadline = deadline or clock.now })
  elseif place == 'parked' then
    places.move(step, 'parked')
    attention.list_parked(step)
  elseif place == 'uncertain' then
    places.set_aside(step, 'uncertain')
    redis.call('ZADD', keys.uncertain(), clock.now, steps.ref(step))
  elseif wait == 'question' then
    questions.open(step, due)
  elseif (place == 'delayed' or place == 'waiting') and (not wait or wait == 'inner' or wait == 'approval') then
    places.delay(step, due and due - 1, wait)
  else
    places.enqueue(step)
  end
  if step.root and (place == 'parked' or place == 'uncertain') then
    redis.call('SADD', keys.attention(step.root), steps.ref(step))
  end
end

---@param args lifecycle.import_start
return function(args)
  local run = runs.peek(args.run)
  if not (run and run.importing) then return end
  if not run.status then runs.list_as_unfinished(run) end
  -- Many steps take several sends, and so each is marked once it is back.
  local mark = redis.call('HLEN', keys.steps(run.id)) > FEW_STEPS and args.export or nil
  local placed = {}
  -- Running steps go last, because an interruption looks at the run's other steps.
  for _, pass in ipairs(run.status and {} or { 'idle', 'running' }) do
    scans.complete(pass, steps.pages(run), function(listed)
      local step = not placed[listed.id] and steps.load(run.id, listed.id)
      if not step or mark and step.imported == mark or (step.place == 'running') ~= (pass == 'running') then return end
      if
        step.place == 'inbox'
        or step.place == 'stopped'
        or step.place == 'nested'
        or step.parent and step.place == 'running'
      then
        return
      end
      placed[step.id], step.imported = true, mark
      put_back(step, run)
    end)
  end
  run.importing = nil
  runs.save(run)
end
