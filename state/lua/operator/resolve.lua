#!lua flags=allow-oom
-- Store an operator's decision on one uncertain attempt. It is decided once.
local actions = require('lib.core.actions')
local attention = require('lib.steps.attention')
local completion = require('lib.steps.completion')
local decisions = require('lib.runs.decisions')
local journal = require('lib.sessions.journal')
local places = require('lib.steps.places')
local replies = require('declared.replies')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')
local stopping = require('lib.runs.stopping')
local values = require('lib.sessions.values')

---@param args operator.resolve
---@return Verdict
return function(args)
  local run, step = runs.load_to_change(args.run), steps.load(args.run, args.step)
  if not run then return replies.Verdict({ state = 'missing' }) end

  if not (step and step.place == 'uncertain' and step.attempt == args.attempt) then
    return decisions.earlier(run, args.token, 'resolved', args.step, 'attempt', args.attempt)
      or replies.Verdict({
        state = decisions.event(run, 'uncertain', args.step, 'attempt', args.attempt) and 'settled' or 'missing',
      })
  end

  local event =
    { type = 'resolved', step = step.id, attempt = step.attempt, decision = args.decision, token = args.token }
  journal.record(run, event, values.keep(run.session, args.note.said))
  actions.log_for(run, args.note, 'resolve_' .. args.decision)
  attention.clear_uncertainty(step)
  step.failures, step.cause, step.detail = nil, nil, nil
  if not args.outcome then
    places.enqueue(step)
  elseif args.decision == 'fail' and (step.parent or step.handler == run.handler) then
    -- There is no model to tell.
    step.doubted, step.fence = nil, nil
    completion.fail(step, run, values.keep(run.session, args.outcome.result))
  else
    completion.commit(step, run, args.outcome, args.token)
  end
  stopping.wind_down(run)
  return replies.Verdict({ state = 'ok' })
end
