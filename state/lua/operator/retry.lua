#!lua flags=allow-oom
-- Requeue the parked steps of a run and of its descendants, or resume a failed run from where it stopped.
local actions = require('lib.core.actions')
local call = require('lib.core.call')
local catch_up = require('lib.runs.catch_up')
local clock = require('lib.core.clock')
local keys = require('declared.keys')
local resuming = require('lib.runs.resuming')
local runs = require('lib.runs.runs')
local scans = require('lib.core.scans')
local steps = require('lib.steps.steps')

---@param step Step
local function is_parked(step) return step.place == 'parked' end

---@param run Run
---@param args operator.retry
local function resume(run, args)
  if run.parent then return 'child' end
  if run.undone then return 'undone' end
  if redis.call('EXISTS', keys.steps(run.id)) == 0 then return 'nothing' end
  run.last_token = args.token
  if args.budget then
    run.budget, run.budgeted, run.agents_budget = args.budget, true, nil
  end
  resuming.resume(run, args.note.said)
  actions.log_for(run, args.note, 'retry')
end

---@param run Run
---@param args operator.retry
local function requeue(run, args)
  local found = scans.complete('own', steps.pages(run), is_parked)
    or scans.complete('tree', resuming.descendants_pages(run), is_parked)
  if not found then return 'nothing' end
  for _, kind in ipairs({ 'requeue_own', 'requeue_descendants' }) do
    resuming.requeue(run, { kind = kind, at = clock.now }, args.note.said)
  end
  run.last_token = args.token
  runs.save(run)
  actions.log_for(run, args.note, 'requeue')
end

---@param args operator.retry
---@return 'ok'|'missing'|'nothing'|'undone'|'child'
return function(args)
  local root = call.bookmark.done
  if not root then
    local run = runs.load_answering(args.run)
    if not run then return 'missing' end
    local refusal = run.last_token ~= args.token
      and (run.status == 'failed' and not args.parked_only and resume or requeue)(run, args)
    if refusal then return refusal end
    root = run.root or run.id
  end
  catch_up.finish(root)
  return 'ok'
end
