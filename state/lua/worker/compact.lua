#!lua flags=allow-oom
-- Store a summary as the start of the session's context, and queue the step again for its own request.
local attempts = require('lib.steps.attempts')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local places = require('lib.steps.places')
local values = require('lib.sessions.values')

---@param args worker.compact
---@return Settled
return function(args)
  local refusal, step, run = attempts.own(args.report)
  if refusal then return refusal end

  local event =
    { type = 'context', reason = 'summary', step = step.id, token = args.report.token, usage = args.report.usage }
  local entry = journal.record(run, event, values.keep(run.session, args.outcome.checkpoint))
  redis.call('HSET', keys.about(run.session), 'checkpoint', entry)
  attempts.acquit(step)
  step.resumed = true
  places.enqueue(step)
  return attempts.settled(step, run)
end
