-- Retry a failed run, or requeue parked steps. `said` is the payload with the operator's note. Only the runs that the
-- operator's own call reaches have it in their journals.
local backlog = require('lib.core.backlog')
local budget = require('lib.core.budget')
local children = require('lib.runs.children')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local places = require('lib.steps.places')
local runs = require('lib.runs.runs')
local scans = require('lib.core.scans')
local signals = require('lib.runs.signals')
local steps = require('lib.steps.steps')
local turns = require('lib.runs.turns')
local values = require('lib.sessions.values')

local resuming = {}

---@param run Run
local function note_retry(run, said) journal.record(run, { type = 'retried' }, values.keep(run.session, said)) end

---@param run Run
function resuming.resume(run, said)
  budget.spend(10)
  note_retry(run, said)
  run.status, run.ended, run.last, run.cause, run.detail = nil, nil, nil, nil, nil
  run.unreceived, run.giving_back = nil, nil
  redis.call('ZREM', keys.runs_by('status:failed'), run.id)
  -- The agent's own budget may have been raised since.
  if run.agents_budget then
    run.budget, run.agents_budget = nil, nil
  end
  if run.batch then redis.call('HINCRBY', keys.batch_counts(run.batch), 'failed', -1) end
  redis.call('HDEL', keys.run(run.id), 'error')
  runs.list_as_unfinished(run)
  turns.join(run)
  runs.save(run)
  turns.start_steps(run, { kind = 'start_steps' })
  signals.resume(run)
  resuming.resume_children(run, { kind = 'resume_children' }, said)
end

-- If the run stops again meanwhile, the rest stay halted for its next retry.
---@param run Run
---@param task Task
function resuming.resume_children(run, task, said)
  if run.stop or run.status then return end
  backlog.scan(run, task, scans.members(keys.halted(run.id)), function(id)
    local child = redis.call('SREM', keys.halted(run.id), id) == 1 and runs.peek(id)
    if not child or children.is_orphan(child) then return end
    redis.call('SADD', keys.children(run.id), id)
    resuming.resume(child, said)
  end)
end

-- The steps of a run's descendants that need an operator, for lib/core/scans.
---@param run Run
function resuming.descendants_pages(run)
  return function(cursor)
    local found = {}
    local following, refs = scans.members(keys.attention(run.id))(cursor)
    for _, ref in ipairs(refs) do
      found[#found + 1] = steps.at(ref)
    end
    budget.spend(#refs)
    return following, found
  end
end

-- A step that parks again after `task.at` stays parked, so that the task ends.
---@param run Run
---@param task Task
function resuming.requeue(run, task, said)
  local noted = {}
  local pages = task.kind == 'requeue_own' and steps.pages(run) or resuming.descendants_pages(run)
  backlog.scan(run, task, pages, function(step)
    if step.place ~= 'parked' or step.since > task.at then return end
    if not noted[step.run] then note_retry(assert(runs.load(step.run)), said) end
    noted[step.run] = true
    steps.forgive(step)
    places.enqueue(step)
    budget.spend(12)
  end)
end

return resuming
