#!lua flags=allow-oom
-- Store an operator's answer to one request for approval. It is decided once.
local actions = require('lib.core.actions')
local clock = require('lib.core.clock')
local decisions = require('lib.runs.decisions')
local journal = require('lib.sessions.journal')
local places = require('lib.steps.places')
local replies = require('declared.replies')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')
local values = require('lib.sessions.values')

---@param args operator.decide
---@return Verdict
return function(args)
  local run, step = runs.load_to_change(args.run), steps.load(args.run, args.step)
  if not run then return replies.Verdict({ state = 'missing' }) end
  local approval = step and step.requests == args.request and step.approval
  local expired = replies.Verdict({ state = 'decided', first = 'expired' })

  if not (step and approval and step.wait == 'approval') then
    local earlier = decisions.earlier(run, args.token, 'decided', args.step, 'request', args.request)
    if earlier then return earlier end
    if not decisions.event(run, 'asked', args.step, 'request', args.request) then
      return replies.Verdict({ state = 'missing' })
    end
    -- If it is still open, its timer has fired and no worker has journaled that yet.
    return approval and expired or replies.Verdict({ state = 'withdrawn' })
  end
  if approval.due and approval.due <= clock.timers then return expired end

  local said = values.keep(run.session, args.note.said)
  local event = { type = 'decided', step = step.id, attempt = step.attempt, request = args.request, token = args.token }
  event.decision, event.hash, approval.decision = args.decision, approval.digest, args.decision
  local entry = journal.record(run, event, said)
  if args.is_edited then
    approval.decision, approval.entry = 'edited', entry
  end
  steps.set_payload(step, 'given', said)
  steps.set_payload(step, 'check', nil)
  places.enqueue(step)
  actions.log_for(run, args.note, args.decision == 'approved' and 'approve' or 'deny')
  return replies.Verdict({ state = 'ok' })
end
