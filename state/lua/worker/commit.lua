#!lua flags=allow-oom
-- Finish a step: write its marker, release its lease, start its successors, and claim one of them.
-- A tool may end without having come back to a nested step that was interrupted. Returns whether one of those may have
-- taken effect. The others are dropped.
local attempts = require('lib.steps.attempts')
local attention = require('lib.steps.attention')
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local completion = require('lib.steps.completion')
local documents = require('lib.sessions.documents')
local guards = require('lib.runs.guards')
local holders = require('lib.steps.holders')
local interruptions = require('lib.steps.interruptions')
local jobs = require('lib.steps.jobs')
local keys = require('declared.keys')
local leases = require('lib.steps.leases')
local meta = require('lib.core.meta')
local places = require('lib.steps.places')
local priorities = require('lib.steps.priorities')
local scans = require('lib.core.scans')
local steps = require('lib.steps.steps')
local usage = require('lib.runs.usage')

---@param step Step
---@param run Run
local function has_uncertain_nested(step, run)
  scans.complete('nested', steps.pages(run, step), function(nested)
    if nested.parent ~= step.id then return end
    interruptions.of_nested(nested, run, { cause = 'parent' })
    if nested.mode == 'reconcile' then attention.hold(nested, run) end
    if nested.place == 'uncertain' then
      call.bookmark.uncertain = true
    else
      places.leave(nested)
      steps.delete(nested)
      budget.spend(3)
    end
  end)
  return call.bookmark.uncertain
end

-- Whether the holder must serve another queue, or a job with a priority, before this step.
---@param step Step
local function is_outranked(step, chain)
  local queue = step.queue
  if meta.priorities and priorities.any(queue) then return true end
  for _, served in ipairs(chain) do
    if served == queue then return false end
    if redis.call('LLEN', keys.queue(jobs.origin(served))) > 0 then return true end
  end
  return true
end

---@param args worker.commit
---@return Settled
return function(args)
  local report, commit = args.report, args.outcome
  local refusal, step, run = attempts.own(report, 'result', commit.result, true)
  if refusal then return refusal end
  -- An attempt that was given up for dead may have edited a document, or files, that have changed since.
  local has_changes = commit.edits or commit.files
  -- A nested step writes under the lease of its harness.
  local writer = has_changes and step.parent and steps.load(run.id, step.parent) or step
  local is_stale = has_changes and documents.conflict(run.session, commit, steps.ref(writer))
  local is_uncertain = not is_stale and step.inner and has_uncertain_nested(step, run)
  if report.usage then usage.charge(run, report.usage) end
  if is_stale then return attempts.too_late(report, run, commit.result) end
  if is_uncertain then
    -- The tool waits for an operator's decision, and is then entered again.
    attempts.note_wait(step, run, report)
    step.resumed, step.cut = true, true
    places.delay(step, nil, 'inner')
    return attempts.settled(step, run)
  end

  -- An attempt that was given up for dead has no lease left to pass on.
  local chain, lease = step.place == 'running' and step.holder == report.holder and report.chain, nil
  ---@type Starter
  local function start(successor, its_run)
    local policy = chain
      and not (lease or successor.lane or successor.parent)
      and holders.policy(successor, report.holder)
    if not policy or is_outranked(successor, chain) or guards.must_stop(its_run, successor) then
      return places.enqueue(successor)
    end
    if leases.admit(successor, its_run, report.holder) then
      lease = leases.describe(successor, leases.start(successor, its_run, policy, report), policy, report.folded)
    end
  end
  if has_changes then documents.write(run, step.id, commit) end
  completion.commit(step, run, commit, report.token, report.usage, start)
  return attempts.settled(step, run, lease)
end
