#!lua flags=allow-oom
-- End runs at once, whatever they are doing, because they are to be erased. Nothing is undone, and no notice is sent.
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local effects = require('lib.steps.effects')
local ending = require('lib.runs.ending')
local keys = require('declared.keys')
local places = require('lib.steps.places')
local runs = require('lib.runs.runs')
local scans = require('lib.core.scans')
local steps = require('lib.steps.steps')
local stopping = require('lib.runs.stopping')

---@param run Run
local function drop(run, id)
  local step = steps.load(run.id, id)
  if step then pcall(stopping.revoke, step, run) end
  step = steps.load(run.id, id)
  if not step then return end
  -- It may have acted, so its business key must not let another call through.
  if step.effect and (step.cut or step.place == 'running' and not step.mode) then
    redis.call('HSET', keys.effect(step.effect), 'erased', 1)
  end
  places.leave(step)
  steps.delete(step)
  step.cut = nil
  effects.release(step)
  budget.spend(8)
end

---@param run Run
local function halt(run)
  run.stop, run.cause, run.compensate = 'cancelled', 'erased', nil
  runs.save(run)
  scans.complete(run.id, steps.pages(run), function(step) drop(run, step.id) end)
  call.bookmark[run.id] = nil
  redis.call('UNLINK', keys.children(run.id))
  ending.finish(run, 'cancelled')
  budget.spend(8)
end

---@param args lifecycle.halt
return function(args)
  for _, id in ipairs(args.runs) do
    local run = runs.peek(id)
    if run and not run.status then
      if not budget.has_room() then call.again() end
      halt(run)
    end
  end
end
