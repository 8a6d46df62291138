#!lua flags=allow-oom
-- Let what is stored stand for the operation at which a workflow parked as a mismatch, and requeue the workflow.
local actions = require('lib.core.actions')
local journal = require('lib.sessions.journal')
local memos = require('lib.steps.memos')
local places = require('lib.steps.places')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')
local values = require('lib.sessions.values')

---@param args operator.accept
---@return 'ok'|'missing'|'nothing'
return function(args)
  local run, step = runs.load_to_change(args.run), steps.load(args.run, args.step)
  if not run then return 'missing' end
  if run.last_token == args.token then return 'ok' end
  -- A later attempt may have parked at another operation, which the operator has not seen.
  local is_parked = step and step.place == 'parked' and step.cause == 'mismatch' and step.attempt == args.attempt
  local mismatch = step and is_parked and step.acceptable
  if not (step and mismatch) then return 'nothing' end

  local memo = memos.load(run.id, mismatch.operation)
  if memo and mismatch.digest then
    memo.digest, memo.also, memo.at = mismatch.digest, memo.digest, memos.finished_at(memo)
    memos.save(run.id, mismatch.operation, memo)
  else
    memos.add_observation(step, (step.seen or 0) + 1, '=' .. mismatch.operation)
  end
  journal.record(run, { type = 'retried', accepted = mismatch.operation }, values.keep(run.session, args.note.said))
  actions.log_for(run, args.note, 'accept')
  run.last_token, step.acceptable = args.token, nil
  runs.save(run)
  steps.forgive(step)
  places.enqueue(step)
  return 'ok'
end
