#!lua flags=allow-oom
-- End an attempt that definitely failed, and its run with it. The step gets no marker: it is kept, so that
-- run.retry() can resume from it. A failure that the app did not choose must undo nothing, so it may park instead.
local attempts = require('lib.steps.attempts')
local attention = require('lib.steps.attention')
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local completion = require('lib.steps.completion')
local keys = require('declared.keys')
local memos = require('lib.steps.memos')
local runs = require('lib.runs.runs')
local stakes = require('lib.runs.stakes')
local usage = require('lib.runs.usage')

local FEW_REQUESTS = 20

-- So that a retry makes the nested step, or resumes the child run, whose failure this is.
---@param run Run
local function forget_failure(run, culprit)
  local child = runs.load(culprit)
  if child and (child.status ~= 'failed' or child.undone) then return end
  local operation_id = child and child.operation or culprit
  local memo = memos.load(run.id, operation_id)
  if not memo or not (child or memo.failed) then return end
  if child then memo.ended = memo.ended - redis.call('SADD', keys.halted(run.id), child.id) end
  memo.failed = nil
  memos.save(run.id, operation_id, memo)
end

---@param args worker.fail
---@return Settled
return function(args)
  local culprits = args.outcome.culprits or {}
  local refusal, step, run = attempts.own(args.report, 'no effect', args.outcome.error, true)
  if refusal then return refusal end
  if args.outcome.park_as and not (run.stop or call.bookmark.forgotten) and stakes.in_tree(run, step) then
    -- A requeue makes a harness's refused requests again, but resumes no child.
    for i = 1, args.outcome.park_as == 'environment' and math.min(#culprits, FEW_REQUESTS) or 0 do
      if not runs.peek(culprits[i]) then forget_failure(run, culprits[i]) end
    end
    usage.charge(run, args.report.usage)
    attempts.abort(step, run, args.report, args.outcome)
    attention.park(step, run, args.outcome.park_as)
    return attempts.settled(step, run)
  end
  for i = (call.bookmark.forgotten or 0) + 1, #culprits do
    if budget.is_spent() then call.again() end
    forget_failure(run, culprits[i])
    budget.spend(3)
    call.bookmark.forgotten = i
  end

  usage.charge(run, args.report.usage)
  completion.fail(step, run, attempts.abort(step, run, args.report, args.outcome))
  return attempts.settled(step, run)
end
