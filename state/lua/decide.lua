#!lua flags=allow-oom
-- Store a person's answer to one request for approval. It is decided once.
-- In:  run, step, request, token, decision ('approved' or 'denied'), note (who and why)
-- Out: {'ok'} | {'missing'} | {'decided', the first decision, its note} | {'withdrawn'}
--include places
--include decisions
--include actions
local run, step = load_own_run(args.run), load_step(args.run, args.step)
if not run then return {'missing'} end

if not (step and step.wait == 'approval' and step.requests == args.request) then
  local earlier = earlier_decision(run, 'decided', 'request')
  if earlier then return earlier end
  if not event_about(run, 'asked', 'request') then return {'missing'} end
  -- Its timer has fired, and no worker has journaled that yet.
  if step and step.approval and step.requests == args.request then return {'decided', 'expired', ''} end
  return {'withdrawn'}
end
if step.approval.due and step.approval.due <= timer_now then return {'decided', 'expired', ''} end

local note = keep(run.session, args.note)
record(run, {type = 'decided', step = step.id, attempt = step.attempt, request = args.request,
  decision = args.decision, hash = step.approval.digest, token = args.token}, note)
step.approval.decision = args.decision
set_payload(step, 'given', note)
enqueue(step)
log_action(args.decision == 'approved' and 'approve' or 'deny', run.id)
return {'ok'}
